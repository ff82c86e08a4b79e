/* POST /slots/ID?action=save, restore or erase, and `id_slot` in other requests. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "server/api/request.h"

enum { MAX_NAME_BYTES = 200 }; /* which leaves room for a temporary file's ending */

/* llama-server wraps an id round too. */
static void name_slot(job *j, int64_t id)
{
    j->slot.placed = true;
    j->slot.id = (size_t)id % j->served->slot_count;
}

fr_status read_slot(job *j, fr_error *error)
{
    int32_t id = -1;
    if (j->server->options.slot_folder)
        FR_TRY(get_integer(j->body, "id_slot", -1, INT32_MAX, &id, error));
    if (id >= 0) name_slot(j, id);
    return FR_OK;
}

/* ---- Files ---- */

/* NULL if it is a plain name. */
static const char *fault_of_name(const fr_json *name)
{
    char shown[4 * MAX_NAME_BYTES];
    if (name->count == 0) return "is empty";
    if (name->count > MAX_NAME_BYTES) return "has more than 200 bytes";
    if (strpbrk(name->text, "/\\")) return "is a path";
    if (name->text[0] == '.') return "starts with a dot";
    fr_text_escape(shown, sizeof shown, name->text, name->count, false);
    return strcmp(shown, name->text) != 0 ? "has a control character" : NULL;
}

/* A link could lead out of the folder. What is absent passes. */
static fr_status check_kind(const char *path, mode_t kind, fr_error *error)
{
    struct stat info;
    if (lstat(path, &info) != 0) return errno == ENOENT ? FR_OK : fr_fail_errno(error, path);
    if ((info.st_mode & S_IFMT) == kind) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s: it is %s", path,
                   S_ISLNK(info.st_mode) ? "a link"
                   : kind == S_IFDIR     ? "not a folder"
                                         : "not a regular file");
}

/* Keys that are apart have a folder each. */
static fr_status add_own_folder(job *j, fr_buffer *path, fr_error *error)
{
    const server_options *o = &j->server->options;
    fr_buffer_puts(path, o->slot_folder);
    if (!keys_are_apart(o)) return FR_OK;
    uint64_t owner;
    FR_TRY(find_owner(o, j->exchange->key, "", 0, &owner, error));
    fr_buffer_printf(path, "/%016" PRIx64, owner);
    if (path->failed) return fr_fail_memory(error);
    if (j->slot.action == SLOT_SAVE && mkdir(path->data, S_IRWXU) != 0 && errno != EEXIST)
        return fr_fail_errno(error, path->data);
    return check_kind(path->data, S_IFDIR, error);
}

static fr_status read_filename(job *j, fr_error *error)
{
    const fr_json *name;
    FR_TRY(require_field(j->body, "filename", FR_JSON_STRING, &name, error));
    const char *fault = fault_of_name(name);
    if (fault) return fr_fail(error, FR_ERR_MALFORMED, "Invalid filename: it %s", fault);
    fr_buffer path = {0};
    const fr_status status = add_own_folder(j, &path, error);
    fr_buffer_printf(&path, "/%s", name->text);
    j->slot.path = fr_json_keep_text(&j->tree, &path).text;
    FR_TRY(status);
    return j->slot.path ? check_kind(j->slot.path, S_IFREG, error) : fr_fail_memory(error);
}

/* ---- The route ---- */

static const struct action_names {
    const char *name;
    const char *tokens;
    const char *bytes;
    const char *time;
} ACTIONS[] = {
    [SLOT_SAVE] = {"save", "n_saved", "n_written", "save_ms"},
    [SLOT_RESTORE] = {"restore", "n_restored", "n_read", "restore_ms"},
    [SLOT_ERASE] = {"erase", "n_erased", NULL, NULL},
};

static void reply(job *j)
{
    const struct action_names *names = &ACTIONS[j->slot.action];
    FR_IN_OBJECT (&j->out, NULL) {
        FR_PUT(&j->out, FR_FIELD("id_slot", j->slot.id), FR_FIELD(names->tokens, j->slot.tokens));
        if (j->slot.path)
            FR_PUT(&j->out, FR_FIELD("filename", fr_json_get(j->body, "filename")),
                   FR_FIELD(names->bytes, j->slot.bytes),
                   FR_FIELD("timings",
                            FR_OBJECT(FR_FIELD(names->time, fr_now_ms() - j->slot.start_ms))));
    }
}

static fr_status read_action(job *j, fr_error *error)
{
    const char *name;
    FR_TRY(get_parameter(j, "action", &name, error));
    for (size_t i = 0; name && i < FR_COUNT_OF(ACTIONS); i++) {
        j->slot.action = (slot_action)i;
        if (strcmp(name, ACTIONS[i].name) == 0) return FR_OK;
    }
    return fr_fail(error, FR_ERR_MALFORMED, "Invalid action: give ?action=save, restore or erase");
}

fr_status serve_slot_action(job *j, fr_error *error)
{
    if (!j->server->options.slot_folder)
        return fail_as(j, STATUS_NOT_SUPPORTED, error,
                       "slots can be saved, restored and erased only with --slot-save-path, and "
                       "without --isolate");
    if (j->served->info->embedder)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "a model that does not generate keeps no text");
    int64_t id;
    if (!fr_text_numbers(j->exchange->path + strlen("/slots/"), &id, 1) || id < 0)
        return fr_fail(error, FR_ERR_MALFORMED, "Invalid slot ID: it must be a number from 0");
    name_slot(j, id);
    FR_TRY(read_action(j, error));
    FR_TRY(read_loras(j, error));
    if (j->slot.action != SLOT_ERASE) FR_TRY(read_filename(j, error));
    j->slot.reply = reply;
    j->slot.start_ms = fr_now_ms();
    return FR_OK;
}
