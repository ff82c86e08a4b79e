#include "hub/address.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "hub/names.h"

static const struct {
    const char *start;
    fr_hub_site site;
} SITES[] = {
    {"hf.co/", FR_HUGGING_FACE},         {"huggingface.co/", FR_HUGGING_FACE},
    {"ollama.com/", FR_OLLAMA_REGISTRY}, {"registry.ollama.ai/", FR_OLLAMA_REGISTRY},
    {"ollama.ai/", FR_OLLAMA_REGISTRY},
};

static bool skip(const char **text, const char *start)
{
    const bool has_it = curl_strnequal(*text, start, strlen(start));
    if (has_it) *text += strlen(start);
    return has_it;
}

static void cut(char *text, const char *end)
{
    const size_t size = strlen(text);
    if (size > strlen(end) && curl_strequal(text + size - strlen(end), end))
        text[size - strlen(end)] = '\0';
}

/* `file` is a file or a folder of the repository, with its escapes. Either may choose a GGUF file.
 */
static fr_status add_tag(char name[PATH_MAX], const char *file, bool is_folder, fr_error *error)
{
    char *plain = curl_easy_unescape(NULL, file, 0, NULL);
    if (!plain) return fr_fail_memory(error);
    const size_t size = strlen(name);
    if (is_folder || fr_text_ends_with(plain, ".gguf"))
        snprintf(name + size, PATH_MAX - size, ":%s", is_folder ? fr_hub_base_name(plain) : plain);
    curl_free(plain);
    return FR_OK;
}

/* owner/repo, then perhaps /tree/main[/FOLDER], /blob/main/FILE or /resolve/main/FILE. */
static fr_status read_page(char name[PATH_MAX], const char *query, fr_error *error)
{
    char rest[PATH_MAX];
    char *end = name + strcspn(name, "/:");
    if (*end == '/') end += 1 + strcspn(end + 1, "/:");
    const char *shown = strstr(query, "show_file_info=");
    if (!*end && shown) {
        shown += strlen("show_file_info=");
        snprintf(rest, sizeof rest, "%.*s", (int)strcspn(shown, "&#"), shown);
        return add_tag(name, rest, false, error);
    }
    if (*end != '/') return FR_OK;
    snprintf(rest, sizeof rest, "%s/", end);
    *end = '\0';
    const char *at = rest;
    const bool is_folder = skip(&at, "/tree/");
    if (!is_folder && !skip(&at, "/blob/") && !skip(&at, "/resolve/"))
        return fr_fail(error, FR_ERR_ARGUMENT, "this is not the address of a model or of its file");
    if (!skip(&at, "main/"))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "only the branch main can be downloaded, and this address is of \"%.*s\"",
                       (int)strcspn(at, "/"), at);
    if (!*at) return FR_OK;
    rest[strlen(rest) - 1] = '\0';
    return add_tag(name, at, is_folder, error);
}

fr_status fr_hub_address_parse(const char *typed, fr_hub_address *address, fr_error *error)
{
    const char *at = typed;
    const bool is_url = skip(&at, "https://") || skip(&at, "http://");
    skip(&at, "www.");
    address->site = FR_NO_SITE;
    for (size_t i = 0; i < FR_COUNT_OF(SITES) && !address->site; i++) {
        if (skip(&at, SITES[i].start)) address->site = SITES[i].site;
    }
    if (!address->site && is_url)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "only addresses on huggingface.co and ollama.com name models; download the "
                       "file, and give its path");
    if (!address->site) at = typed;
    if (address->site != FR_HUGGING_FACE) skip(&at, "library/");

    const char *query = at + (address->site ? strcspn(at, "?#") : strlen(at));
    FR_TRY(fr_hub_format(address->name, error, "%.*s", (int)(query - at), at));
    if (address->site) cut(address->name, "/");
    if (address->site == FR_OLLAMA_REGISTRY && is_url) cut(address->name, "/tags");
    cut(address->name, ":latest");
    return address->site == FR_HUGGING_FACE ? read_page(address->name, query, error) : FR_OK;
}

/* Copies up to one of `ends`, and moves on to it. False unless that is a plain name. */
static bool take_part(const char **text, const char *ends, char part[FR_HUB_LONGEST_NAME + 1])
{
    const size_t size = strcspn(*text, ends);
    snprintf(part, FR_HUB_LONGEST_NAME + 1, "%.*s", (int)FR_MIN(size, FR_HUB_LONGEST_NAME), *text);
    *text += size;
    return size <= FR_HUB_LONGEST_NAME && fr_hub_is_plain_name(part) && part[0] != '-';
}

static bool is_file_name(const char *part)
{
    return fr_text_ends_with(part, ".gguf") || fr_text_ends_with(part, ".safetensors");
}

/* Without "--", no two repositories share a folder in the cache. */
static bool suits_hub(const char *part)
{
    return !strchr("-.", part[strlen(part) - 1]) && !strstr(part, "--") && !strstr(part, "..");
}

bool fr_hub_is_repository(const char *name)
{
    char part[FR_HUB_LONGEST_NAME + 1];
    return take_part(&name, "/:", part) && suits_hub(part) && *name++ == '/' &&
           take_part(&name, ":", part) && suits_hub(part) && !is_file_name(part);
}

bool fr_registry_name_parse(const char *name, fr_registry_name *parsed)
{
    *parsed = (fr_registry_name){"library", .tag = "latest"};
    if (strchr(name, '/') && (!take_part(&name, "/", parsed->owner) || !*name++)) return false;
    if (!take_part(&name, ":", parsed->model) || is_file_name(parsed->model)) return false;
    fr_hub_lower(parsed->owner);
    fr_hub_lower(parsed->model);
    return !*name++ || take_part(&name, "", parsed->tag);
}
