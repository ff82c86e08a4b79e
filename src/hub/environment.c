#include "hub/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"

enum { DEFAULT_STALL_SECONDS = 20, LONGEST_STALL_SECONDS = 24 * 3600, LARGEST_TOKEN = 16 << 10 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either_variable(const char *name, const char *other_name)
{
    const char *value = variable(name);
    return value ? value : variable(other_name);
}

static bool is_true(const char *value)
{
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

bool fr_hub_env_offline(void)
{
    return is_true(either_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
}

/* `path` followed by `rest`, with a leading "~" expanded. */
static fr_status expand(char out[PATH_MAX], const char *path, const char *rest, fr_error *error)
{
    char start[PATH_MAX];
    FR_TRY(fr_expand_home(path, start, error));
    return fr_hub_format(out, error, "%s%s", start, rest);
}

fr_status fr_hub_env_user_cache(char out[PATH_MAX], const char *name, fr_error *error)
{
    const char *caches = variable("XDG_CACHE_HOME");
    return expand(out, caches ? caches : "~/.cache", name, error);
}

/* The path that a variable gave, or else `name` in the Hugging Face home. */
static fr_status locate(char out[PATH_MAX], const char *given, const char *name, fr_error *error)
{
    if (given) return expand(out, given, "", error);
    const char *home = variable("HF_HOME");
    char rest[PATH_MAX];
    FR_TRY(fr_hub_format(rest, error, "%s/%s", home ? "" : "/huggingface", name));
    return home ? expand(out, home, rest, error) : fr_hub_env_user_cache(out, rest, error);
}

fr_status fr_hub_env_cache(char folder[PATH_MAX], fr_error *error)
{
    return locate(folder, either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error);
}

static fr_status clean_token(fr_arena *arena, const char *text, const char *source,
                             const char **token, fr_error *error)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    size_t size = 0;
    while (text[size] > ' ' && text[size] <= '~') size++;
    if (text[size + strspn(text + size, space)]) {
        return fr_fail(error, FR_ERR_ARGUMENT, "%s must hold one access token and nothing else",
                       source);
    }
    if (!size) return FR_OK;
    *token = fr_arena_text(arena, text, size);
    return *token ? FR_OK : fr_fail_memory(error);
}

static fr_status read_token(fr_arena *arena, const char **token, fr_error *error)
{
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return FR_OK;
    const char *given = either_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given) return clean_token(arena, given, "HF_TOKEN", token, error);

    char path[PATH_MAX];
    FR_TRY(locate(path, variable("HF_TOKEN_PATH"), "token", error));
    if (access(path, R_OK) != 0) return FR_OK; /* in a shared home, it may be someone else's */
    fr_text text;
    FR_TRY(fr_read_lines(path, LARGEST_TOKEN, &text, error));
    const fr_status status = clean_token(arena, text.data, path, token, error);
    fr_text_free(&text);
    return status;
}

fr_status fr_hub_env_network(fr_arena *arena, bool is_registry, fr_hub_network *network,
                             fr_error *error)
{
    const char *ca_file = either_variable("SSL_CERT_FILE", "CURL_CA_BUNDLE");
    const char *timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const long seconds = timeout ? strtol(timeout, NULL, 10) : 0;
    *network = (fr_hub_network){
        .ca_file = ca_file ? ca_file : variable("REQUESTS_CA_BUNDLE"),
        .ca_folder = variable("SSL_CERT_DIR"),
        .stall_seconds =
            seconds > 0 ? FR_MIN(seconds, LONGEST_STALL_SECONDS) : DEFAULT_STALL_SECONDS,
    };

    const char *endpoint = variable(is_registry ? "FORERUN_REGISTRY" : "HF_ENDPOINT");
    if (!endpoint) endpoint = is_registry ? "https://registry.ollama.ai" : "https://huggingface.co";
    size_t size = strlen(endpoint);
    while (size && endpoint[size - 1] == '/') size--;
    FR_TRY(fr_hub_format(network->endpoint, error, "%.*s", (int)size, endpoint));
    return is_registry ? FR_OK : read_token(arena, &network->token, error);
}
