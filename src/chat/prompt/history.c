#include <assert.h>

#include "chat/images.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"

/* In the order in which they are applied and, after a refusal, tried: the mildest first. Two come
 * again near the end, since text makes new system messages and turns. */
#define REWRITES(X) \
    X(NEAREST_EFFORT, fr_rewrite_nearest_effort) \
    X(IMAGES_AS_TEXT, fr_rewrite_images_as_text) \
    X(JOIN_PARTS, fr_rewrite_join_parts) \
    X(DEVELOPER_AS_SYSTEM, fr_rewrite_developer_as_system) \
    X(KNOWN_ROLES, fr_rewrite_known_roles) \
    X(COMPLETE_TOOLS, fr_rewrite_complete_tools) \
    X(COMPLETE_CALLS, fr_rewrite_complete_calls) \
    X(SEPARATE_CALLS, fr_rewrite_separate_calls) \
    X(SHORTEN_IDS, fr_rewrite_shorten_ids) \
    X(NAME_IDS, fr_rewrite_name_ids) \
    X(FLATTEN_SCHEMAS, fr_rewrite_flatten_schemas) \
    X(DESCRIBE_SCHEMAS, fr_rewrite_describe_schemas) \
    X(REASONING_APART, fr_rewrite_reasoning_apart) \
    X(FOLD_LATE_SYSTEM, fr_rewrite_fold_late_system) \
    X(ORPHANS_INTO_TEXT, fr_rewrite_orphans_into_text) \
    X(KEEP_TEXT_BESIDE_CALLS, fr_rewrite_keep_text_beside_calls) \
    X(DROP_EMPTY_TURNS, fr_rewrite_drop_empty_turns) \
    X(ALTERNATE, fr_rewrite_alternate) \
    X(FOLD_ALL_SYSTEM, fr_rewrite_fold_all_system) \
    X(SHIELD_MARKERS, fr_rewrite_shield_markers) \
    X(EMPTY_REASONING, fr_rewrite_empty_reasoning) \
    X(INTERRUPTED_INTO_TEXT, fr_rewrite_interrupted_into_text) \
    X(CALLS_INTO_TEXT, fr_rewrite_calls_into_text) \
    X(RESULTS_INTO_TEXT, fr_rewrite_results_into_text) \
    X(DOCUMENTS_INTO_TEXT, fr_rewrite_documents_into_text) \
    X(TOOLS_INTO_TEXT, fr_rewrite_tools_into_text) \
    X(EMPTY_TOOLS, fr_rewrite_empty_tools) \
    X(FOLD_AGAIN, fr_rewrite_fold_all_system) \
    X(ALTERNATE_AGAIN, fr_rewrite_alternate) \
    X(OPEN_WITH_USER, fr_rewrite_open_with_user) \
    X(TEXT_INTO_PARTS, fr_rewrite_text_into_parts)

#define AS_NUMBER(name, function) name##_NUMBER,
#define AS_BIT(name, function) name = 1 << name##_NUMBER,
#define AS_FUNCTION(name, function) function,
enum { REWRITES(AS_NUMBER) REWRITE_COUNT };
static_assert(REWRITE_COUNT < 32, "an enum cannot hold more bits: make the sets uint64_t");
enum { REWRITES(AS_BIT) ANY_REWRITE = (int)((1U << REWRITE_COUNT) - 1) & ~NAME_IDS };
static fr_rewrite *const FUNCTIONS[] = {REWRITES(AS_FUNCTION)};

enum {
    OF_TOOLS = COMPLETE_TOOLS | COMPLETE_CALLS | SEPARATE_CALLS | SHORTEN_IDS | FLATTEN_SCHEMAS,
    MAX_WISHES = 8,
};

/* Sets of rewrites. From each, the first that changes something is to be added. */
typedef struct wishes {
    unsigned sets[MAX_WISHES];
    size_t count;
} wishes;

typedef struct search {
    const fr_chat *chat;
    const fr_chat_plan *plan;
    const fr_json *request;
    size_t size;
    bool continues; /* a last message from the assistant */
    fr_lost_texts losses;
    uint64_t steps; /* all attempts share one budget */
} search;

typedef struct attempt {
    search *search;
    unsigned rewrites;
    wishes wishes;
    unsigned added; /* for those wishes */
    bool exhausted; /* none of them changed anything, so nothing was rendered */

    fr_rendering job;
    fr_coverage coverage;
    size_t image_count;
    uint16_t image_texts[FR_MAX_IMAGES]; /* what stands for each in the coverage */
    fr_image_parts image_parts;
    jinja_value begun;
    fr_status status;
    fr_error error;
} attempt;

/* ---- What must reach the prompt ---- */

static unsigned remedies_for(jinja_vm *vm, jinja_value message)
{
    if (fr_chat_is_system(vm, message))
        return DEVELOPER_AS_SYSTEM | FOLD_LATE_SYSTEM | FOLD_ALL_SYSTEM;
    if (fr_chat_is_result(vm, message)) return ORPHANS_INTO_TEXT | RESULTS_INTO_TEXT;
    if (!fr_chat_has_role(vm, message, "user") && !fr_chat_has_role(vm, message, "assistant"))
        return KNOWN_ROLES;
    return fr_chat_calls_of(vm, message).count ? KEEP_TEXT_BESIDE_CALLS : 0;
}

/* It keeps its own mark, and counts as one byte. */
static void cover_image(jinja_vm *vm, attempt *a, fr_text_origin origin)
{
    jinja_value nothing = fr_jinja_none();
    origin.remedies |= IMAGES_AS_TEXT;
    fr_covered_text *text = fr_coverage_add(vm, &a->coverage, &nothing, NULL, origin);
    text->needed++;
    a->image_texts[a->image_count++] = (uint16_t)(text - a->coverage.texts);
}

static void cover_content(jinja_vm *vm, attempt *a, jinja_value message, size_t index)
{
    jinja_value *content = fr_chat_field(vm, message, "content");
    fr_text_origin origin = {"messages", index, ".content", remedies_for(vm, message)};
    if (content->kind != KIND_STRING) origin.remedies |= JOIN_PARTS;
    const bool parts = content->kind == KIND_LIST;
    for (size_t i = 0; i < (parts ? content->count : 1); i++) {
        jinja_value *value = parts ? &content->items[i] : content;
        if (fr_image_in_part(vm, *value) == a->image_count) {
            cover_image(vm, a, origin);
            continue;
        }
        if (parts && fr_chat_part_text(vm, *value)) value = fr_chat_part_text(vm, *value);
        const bool may_reason =
            value->kind == KIND_STRING && fr_chat_has_role(vm, message, "assistant");
        const char *flags = may_reason ? fr_sort_past_text(vm, a->job.chat, *value) : NULL;
        fr_coverage_add(vm, &a->coverage, value, flags, origin);
    }
}

static void cover_calls(jinja_vm *vm, attempt *a, jinja_value message, size_t index)
{
    const jinja_value calls = fr_chat_calls_of(vm, message);
    const fr_text_origin origin = {"messages", index, ".tool_calls", CALLS_INTO_TEXT};
    for (size_t i = 0; i < calls.count; i++) {
        const jinja_value function = fr_chat_function_of(vm, calls.items[i]);
        fr_coverage_add(vm, &a->coverage, fr_chat_field(vm, function, "name"), NULL, origin);
        fr_coverage_add(vm, &a->coverage, fr_chat_field(vm, function, "arguments"), NULL, origin);
    }
}

/* A schema's words are its names, descriptions and fixed values. The grammar enforces the rest. */
static void cover_schema(jinja_vm *vm, fr_coverage *coverage, jinja_value schema,
                         fr_text_origin origin)
{
    for (size_t i = 0; schema.kind == KIND_LIST && i < schema.count; i++)
        cover_schema(vm, coverage, schema.items[i], origin);
    for (size_t i = 0; schema.kind == KIND_DICT && i < schema.dict->count; i++) {
        const jinja_value key = schema.dict->entries[i].key;
        jinja_value *value = &schema.dict->entries[i].value;
        if (fr_jinja_is(key, "properties") && value->kind == KIND_DICT) {
            for (size_t k = 0; k < value->dict->count; k++) {
                fr_coverage_add(vm, coverage, &value->dict->entries[k].key, NULL, origin);
                cover_schema(vm, coverage, value->dict->entries[k].value, origin);
            }
        } else if (fr_jinja_is(key, "description") || fr_jinja_is(key, "enum") ||
                   fr_jinja_is(key, "const")) {
            fr_coverage_add(vm, coverage, value, NULL, origin);
        } else {
            cover_schema(vm, coverage, *value, origin);
        }
    }
}

static void cover_tool(jinja_vm *vm, fr_coverage *coverage, jinja_value tool, size_t index)
{
    const jinja_value function = fr_chat_function_of(vm, tool);
    jinja_value *name = fr_chat_field(vm, function, "name");
    jinja_value *description = fr_chat_field(vm, function, "description");
    const jinja_value *parameters = fr_chat_field(vm, function, "parameters");
    const unsigned shape =
        function.dict == tool.dict || !fr_chat_field(vm, tool, "type") ? COMPLETE_TOOLS : 0;
    const fr_text_origin origin = {"tools", index, "", shape | TOOLS_INTO_TEXT};
    if (name) fr_coverage_add(vm, coverage, name, NULL, origin);
    if (description) fr_coverage_add(vm, coverage, description, NULL, origin);
    if (parameters)
        cover_schema(
            vm, coverage, *parameters,
            (fr_text_origin){"tools", index, ".parameters", DESCRIBE_SCHEMAS | TOOLS_INTO_TEXT});
}

static void cover_request(jinja_vm *vm, attempt *a)
{
    const fr_rendering *job = &a->job;
    for (size_t i = 0; job->tools.kind == KIND_LIST && i < job->tools.count; i++)
        cover_tool(vm, &a->coverage, job->tools.items[i], i);
    for (size_t i = 0; i < job->messages.count; i++) {
        cover_content(vm, a, job->messages.items[i], i);
        cover_calls(vm, a, job->messages.items[i], i);
    }
    /* A template that knows documents picks the fields that its model was trained on. */
    const jinja_value documents =
        *fr_jinja_dict_find(vm, &job->variables, fr_jinja_string("documents"));
    for (size_t i = 0; documents.kind == KIND_LIST && i < documents.count; i++) {
        const fr_text_origin origin = {"documents", i, "", DOCUMENTS_INTO_TEXT};
        fr_covered_text *text =
            fr_coverage_add(vm, &a->coverage, &documents.items[i], NULL, origin);
        text->needed = FR_MIN(text->needed, 1);
    }
}

/* ---- One attempt ---- */

static bool is_wished(const wishes *w, unsigned rewrite)
{
    for (size_t i = 0; i < w->count; i++)
        if (w->sets[i] & rewrite) return true;
    return false;
}

static void apply_rewrites(jinja_vm *vm, attempt *a)
{
    wishes *w = &a->wishes;
    for (unsigned number = 0; number < REWRITE_COUNT; number++) {
        const unsigned rewrite = 1U << number;
        if (!(a->rewrites & rewrite) && !is_wished(w, rewrite)) continue;
        if (!FUNCTIONS[number](vm, &a->job, &a->search->losses) || a->rewrites & rewrite) continue;
        a->added |= rewrite;
        for (size_t i = 0; i < w->count; i++)
            if (w->sets[i] & rewrite) w->sets[i] = 0;
    }
    a->rewrites |= a->added;
    a->exhausted = w->count && !a->added;
    if (a->exhausted) fr_jinja_fail(vm, "no rewrite is left");
}

static void rewrite(jinja_vm *vm, fr_rendering *job)
{
    attempt *a = job->user;
    const fr_chat_plan *plan = a->search->plan;
    fr_jinja_spend(vm, a->search->steps);
    fr_images_into_text(vm, job->chat, job->messages);
    fr_conversation_tidy(vm, job, plan->listed);
    const jinja_value last = job->messages.items[job->messages.count - 1];
    if (a->search->continues && job->messages.count > 1 &&
        fr_chat_has_role(vm, last, "assistant") && fr_chat_calls_of(vm, last).count == 0 &&
        !fr_json_get(job->json, "add_generation_prompt")) {
        a->begun = last;
        job->messages.count--;
    }
    const char *effort = fr_json_string(fr_json_get(job->json, "reasoning_effort"), "");
    if (plan->reasoning_budget == 0 || strcmp(effort, "none") == 0)
        fr_chat_define(vm, &job->variables, "enable_thinking", fr_jinja_bool(false));
    cover_request(vm, a);
    apply_rewrites(vm, a);
    fr_place_reasoning(vm, job);
    if (a->image_count)
        fr_images_into_parts(vm, job, a->rewrites & IMAGES_AS_TEXT, &a->image_parts);
}

static void count_images(jinja_vm *vm, attempt *a)
{
    bool arrived[FR_MAX_IMAGES] = {0};
    fr_images_find(vm, &a->job, &a->image_parts, arrived);
    for (size_t i = 0; i < a->image_count; i++) {
        a->coverage.texts[a->image_texts[i]].arrived += arrived[i];
        if (!arrived[i]) fr_lost_texts_add(&a->search->losses, FR_MARK_FIRST_IMAGE + i);
    }
}

static void verify(jinja_vm *vm, void *user)
{
    attempt *a = user;
    fr_rendering *job = &a->job;
    if (a->rewrites & SHIELD_MARKERS) job->prompt = fr_chat_unshield(vm, job->prompt);
    if (a->image_count) count_images(vm, a);
    fr_coverage_count(vm, &a->coverage, fr_chosen_template(job), job->prompt, &a->search->losses);
    for (const fr_covered_text *t = a->coverage.texts; t < a->coverage.texts + a->coverage.count;
         t++)
        if (fr_text_is_lost(t))
            fr_jinja_fail(vm, "the chat template leaves %s%s[%zu]%s out of the prompt",
                          t->arrived ? "part of " : "", t->origin.list, t->origin.index,
                          t->origin.field);
}

/* Replaces what `a` held, which may be {0}. */
static void try_rewrites(search *s, unsigned rewrites, wishes wished, attempt *a)
{
    fr_arena_free(&a->job.vm.arena);
    *a = (attempt){s, rewrites, wished, .job = {.chat = s->chat, .rewrite = rewrite, .user = a}};
    a->status = fr_render_json(&a->job, s->request, s->size, &a->error);
    if (a->status == FR_OK) a->status = fr_jinja_protect(&a->job.vm, verify, a);
    s->steps = FR_MAX(s->steps, a->job.vm.steps);
}

/* ---- The search ---- */

/* A macro that calls itself for ever, on a schema that it did not expect, is a refusal too. */
static bool may_retry(const attempt *a)
{
    return a->job.prepared && (a->status == FR_ERR_MALFORMED || a->status == FR_ERR_UNSUPPORTED ||
                               a->job.vm.depth > JINJA_MAX_DEPTH);
}

static wishes wishes_after(const attempt *a)
{
    wishes w = {0};
    for (size_t i = 0; a->job.prompt.kind && i < a->coverage.count && w.count < MAX_WISHES; i++) {
        const fr_covered_text *text = &a->coverage.texts[i];
        if (!fr_text_is_lost(text)) continue;
        unsigned set = text->origin.remedies;
        if (text->arrived && text->text.kind == KIND_STRING)
            set |= REASONING_APART | SHIELD_MARKERS;
        /* Tools in the system message are lost only with it. */
        set &= ~a->rewrites & ~(a->rewrites & TOOLS_INTO_TEXT ? DESCRIBE_SCHEMAS : 0U);
        /* A text that an earlier wish may already bring back waits its turn. */
        if (set && !is_wished(&w, set)) w.sets[w.count++] = set;
    }
    return w;
}

/* What the format needs, whatever the template does. That may have a syntax which no format here
 * knows, so generic takes over tools, calls and results. */
static unsigned rewrites_for(const fr_call_format *format)
{
    const unsigned generic = CALLS_INTO_TEXT | RESULTS_INTO_TEXT | TOOLS_INTO_TEXT;
    return (format->single_call ? SEPARATE_CALLS : 0) | (format->named_ids ? NAME_IDS : 0) |
           (format == fr_call_format_generic() ? generic : 0);
}

static void swap(attempt **one, attempt **other)
{
    attempt *const first = *one;
    *one = *other;
    *other = first;
}

/* Leaves the last attempt that got as far as the template in `*best`. */
static fr_status find_rewrites(search *s, attempt **best, attempt **spare)
{
    const unsigned fixed = rewrites_for(s->plan->format);
    const unsigned moot = fixed & CALLS_INTO_TEXT ? OF_TOOLS : 0;
    const wishes anything = {{ANY_REWRITE & ~moot}, 1}, nothing = {0};
    try_rewrites(s, fixed, nothing, *best);
    while ((*best)->status != FR_OK) {
        if (!may_retry(*best)) return (*best)->status;
        const wishes aimed = wishes_after(*best);
        if (aimed.count) try_rewrites(s, (*best)->rewrites, aimed, *spare);
        if (!aimed.count || (*spare)->exhausted)
            try_rewrites(s, (*best)->rewrites, anything, *spare);
        if ((*spare)->exhausted) return (*best)->status;
        swap(best, spare);
    }
    const unsigned doubtful = (*best)->rewrites & ~fixed & ~(*best)->added;
    for (unsigned rewrite = 1U << REWRITE_COUNT; rewrite; rewrite >>= 1) {
        if (!(doubtful & rewrite)) continue;
        try_rewrites(s, (*best)->rewrites & ~rewrite, nothing, *spare);
        const fr_status status = (*spare)->status;
        if (status == FR_OK || status == FR_ERR_MEMORY) swap(best, spare);
        if (status == FR_ERR_MEMORY) break;
    }
    return (*best)->status;
}

fr_status fr_history_render(const fr_chat *chat, const fr_chat_plan *plan, const fr_json *request,
                            size_t size, fr_rendering *job, jinja_value *begun, fr_error *error)
{
    search s = {
        .chat = chat, .plan = plan, .request = request, .size = size, .continues = begun != NULL};
    attempt attempts[2] = {0}, *best = &attempts[0], *spare = &attempts[1];
    const fr_status status = find_rewrites(&s, &best, &spare);
    fr_arena_free(&spare->job.vm.arena);
    *job = best->job;
    job->vm.error = error;
    if (begun) *begun = best->begun;
    if (status != FR_OK && error) *error = best->error;
    return status;
}
