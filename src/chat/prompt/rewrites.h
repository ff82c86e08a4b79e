/* rewrites.h - plainer forms of a conversation, for a template that refuses it or drops a part. */
#pragma once

#include "chat/prompt/coverage.h"
#include "chat/prompt/render.h"

/* ---- conversation.c: the many forms in which clients send one, brought into one ---- */

/* Refuses what no template could be given. `tools`, which may be NULL, takes the place of the
 * request's. Afterwards every message has content, and every call a name and an object. */
void fr_conversation_tidy(jinja_vm *vm, fr_rendering *job, const fr_json *tools);

void fr_conversation_set_tools(jinja_vm *vm, fr_rendering *job, jinja_value tools);

/* A message's reasoning under any of its names, or "". */
jinja_value fr_conversation_reasoning_of(jinja_vm *vm, jinja_value message);

/* Adds to that reasoning. */
void fr_conversation_add_reasoning(jinja_vm *vm, jinja_value message, jinja_value text);

/* The two texts, with `between` if neither is empty. */
jinja_value fr_chat_joined(jinja_vm *vm, jinja_value first, const char *between,
                           jinja_value second);

/* {"type": type, type: text} */
jinja_value fr_chat_content_part(jinja_vm *vm, const char *type, jinja_value text);

/* ---- history.c ---- */

/* Renders a conversation so that all of it reaches the prompt. The template first gets it as it was
 * sent. While the template refuses it or leaves a text out, one more rewrite is tried, and those
 * that then prove needless are taken back.
 *
 * Fills in `job`, whose arena must be freed whatever the result. `size` is that of the request's
 * text. `begun` receives the last message if that is to be continued, and is otherwise absent. If
 * it is NULL, none is. */
fr_status fr_history_render(const fr_chat *chat, const fr_chat_plan *plan, const fr_json *request,
                            size_t size, fr_rendering *job, jinja_value *begun, fr_error *error);

/* Each returns whether it changed anything. All keep every text, with its marks. */
typedef bool fr_rewrite(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses);

/* ---- spacing.c ---- */

/* Whether past calls appear in prompts with the format's usual spacing, and JSON on one line. Fails
 * only when memory runs out. */
fr_status fr_prints_usual_spacing(const fr_chat *chat, bool *usual, fr_error *error);

/* ---- rewrite_messages.c ---- */

fr_rewrite fr_rewrite_images_as_text, fr_rewrite_text_into_parts, fr_rewrite_join_parts,
    fr_rewrite_developer_as_system, fr_rewrite_known_roles, fr_rewrite_reasoning_apart,
    fr_rewrite_shield_markers, fr_rewrite_fold_late_system, fr_rewrite_fold_all_system,
    fr_rewrite_drop_empty_turns, fr_rewrite_alternate, fr_rewrite_open_with_user,
    fr_rewrite_empty_reasoning, fr_rewrite_nearest_effort, fr_rewrite_documents_into_text;

/* Takes out of a prompt what fr_rewrite_shield_markers put into its texts. */
jinja_value fr_chat_unshield(jinja_vm *vm, jinja_value prompt);

/* Puts past reasoning where the template reads it. */
void fr_place_reasoning(jinja_vm *vm, fr_rendering *job);

/* For an assistant's text that holds markers of reasoning, an fr_byte_kind for each of its bytes;
 * otherwise NULL. */
const char *fr_sort_past_text(jinja_vm *vm, const fr_chat *chat, jinja_value text);

jinja_value fr_chat_new_message(jinja_vm *vm, const char *role, jinja_value content);

/* Adds the text to the last message if that has the role and no calls, or else as a new one. */
void fr_chat_say(jinja_vm *vm, jinja_value *messages, const char *role, jinja_value text);

/* Appends to the system message, which is made if need be. */
void fr_chat_instruct(jinja_vm *vm, fr_rendering *job, jinja_value text);

/* ---- rewrite_tools.c ---- */

fr_rewrite fr_rewrite_complete_tools, fr_rewrite_describe_schemas, fr_rewrite_flatten_schemas,
    fr_rewrite_tools_into_text, fr_rewrite_empty_tools, fr_rewrite_complete_calls,
    fr_rewrite_shorten_ids, fr_rewrite_name_ids, fr_rewrite_separate_calls,
    fr_rewrite_keep_text_beside_calls, fr_rewrite_interrupted_into_text, fr_rewrite_calls_into_text,
    fr_rewrite_orphans_into_text, fr_rewrite_results_into_text;
