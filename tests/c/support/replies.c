#include "support/replies.h"

#include <string.h>

#include "base/utf8.h"

static bool leads_to(const char *part, size_t size, const char *whole, size_t whole_size)
{
    return size <= whole_size && memcmp(part, whole, size) == 0 && part[size] == '\0' &&
           fr_utf8_valid_prefix(part, size) == size;
}

static bool grows_into(const fr_message *part, const fr_message *whole)
{
    bool grows =
        leads_to(part->content, part->content_size, whole->content, whole->content_size) &&
        leads_to(part->reasoning, part->reasoning_size, whole->reasoning, whole->reasoning_size) &&
        part->call_count <= whole->call_count;
    for (size_t i = 0; grows && i < part->call_count; i++) {
        const fr_tool_call *a = part->calls[i], *b = whole->calls[i];
        grows = strcmp(a->name, b->name) == 0 && strcmp(a->id, b->id) == 0 &&
                leads_to(a->arguments, a->arguments_size, b->arguments, b->arguments_size) &&
                (i + 1 == part->call_count || a->arguments_size == b->arguments_size);
    }
    return grows;
}

fr_reply *reply_in_pieces(const fr_chat_task *task, const char *answer, size_t size, size_t first,
                          size_t step, const fr_message *whole)
{
    fr_reply *reply = NULL;
    if (fr_reply_create(task, 1, &reply, NULL) != FR_OK) return NULL;
    for (size_t at = 0, piece = first; at < size; at += piece, piece = step) {
        if (piece > size - at) piece = size - at;
        if (fr_reply_push(reply, answer + at, piece, false, NULL) == FR_OK &&
            grows_into(fr_reply_message(reply), whole))
            continue;
        fr_reply_free(reply);
        return NULL;
    }
    return reply;
}

bool reply_ends_as(fr_reply *reply, const fr_message *whole)
{
    const bool same = reply && fr_reply_push(reply, NULL, 0, true, NULL) == FR_OK &&
                      grows_into(fr_reply_message(reply), whole) &&
                      grows_into(whole, fr_reply_message(reply));
    fr_reply_free(reply);
    return same;
}
