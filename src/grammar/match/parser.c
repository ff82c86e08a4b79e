#include "grammar/match/parser.h"

#include <assert.h>
#include <string.h>

#include "grammar/json_spellings.h"

/* An Earley item: how far a symbol has been matched, and what may follow it. */
typedef struct item {
    fr_symbol symbol;
    uint32_t done; /* parts of a sequence, or rounds of a repeat; 1 for a choice; a set's phase */
    uint32_t context;
} item;

/* The `done` of an item in a set: what has just ended. */
typedef enum set_phase {
    AFTER_SEPARATOR,
    AFTER_NAME,
    AFTER_VALUE,
    AFTER_NOTED_NAME = INT32_MAX,
} set_phase;

typedef struct set_outlook {
    uint32_t caller; /* the context under the notes */
    bool may_end;
    bool may_go_on;
} set_outlook;

static void set_offer(fr_earley *parser, fr_symbol set, uint32_t notes);
static fr_symbol set_value(fr_earley *parser, fr_symbol set, uint32_t notes);
static set_outlook set_look_ahead(fr_earley *parser, fr_symbol set, uint32_t notes);

#define ACCEPT UINT32_MAX          /* as a symbol: the text is complete */
#define TAIL_CALL (UINT32_MAX - 1) /* as a symbol: go straight on to the context */
#define SAME_CONTEXT UINT32_MAX    /* as a context: the one that holds this entry */

/* A context is a sorted run of these. */
typedef struct entry {
    fr_symbol callee; /* 0 unless left-recursive symbols share the context */
    item next;
} entry;

enum { ITEM_WORDS = sizeof(item) / 4, ENTRY_WORDS = sizeof(entry) / 4 };

static void push_entry(fr_earley *parser, fr_ids *list, entry e)
{
    const uint32_t words[] = {e.callee, e.next.symbol, e.next.done, e.next.context};
    fr_ids_append(parser->meter, list, words, ENTRY_WORDS);
}

static entry entry_at(const uint32_t *words, size_t index)
{
    words += index * ENTRY_WORDS;
    return (entry){words[0], {words[1], words[2], words[3]}};
}

static size_t entry_count(fr_earley *parser, uint32_t context)
{
    const size_t count = fr_interned_size(&parser->contexts, context) / ENTRY_WORDS;
    return fr_meter_spend(parser->meter, 4 * count) ? count : 0;
}

/* ---- Returning ---- */

static void reach(fr_earley *parser, item at)
{
    fr_intern(parser->meter, &parser->items, (const uint32_t[]){at.symbol, at.done, at.context},
              ITEM_WORDS);
}

static void return_to(fr_earley *parser, uint32_t context, fr_symbol callee)
{
    for (size_t i = 0, count = entry_count(parser, context); i < count; i++) {
        entry e = entry_at(fr_interned(&parser->contexts, context), i);
        if (e.callee != 0 && e.callee != callee) continue;
        if (e.next.context == SAME_CONTEXT) e.next.context = context;
        reach(parser, e.next);
    }
}

/* The item after child `index` of a sequence or a choice, or after that round of a repeat. */
static item after(const fr_earley *parser, fr_symbol symbol, uint32_t index, uint32_t context)
{
    const fr_rule_node *node = &parser->rules->nodes[symbol];
    uint32_t done = node->kind == FR_IS_CHOICE ? 1 : index + 1;
    if (node->kind == FR_IS_REPEAT && node->max == FR_UNBOUNDED) done = FR_MIN(done, node->min);
    return (item){symbol, done, context};
}

static bool is_finished(const fr_rule_node *node, uint32_t done)
{
    if (node->kind == FR_IS_SET) return false;
    return node->kind == FR_IS_CHOICE ||
           done == (node->kind == FR_IS_REPEAT ? node->max : node->count);
}

static void call(fr_earley *parser, fr_symbol callee, item next)
{
    const fr_rule_node *caller = &parser->rules->nodes[next.symbol];
    const fr_rule_node *node = &parser->rules->nodes[callee];
    if (node->kind == FR_IS_TERMINAL && node->first == FR_EXPR_EMPTY) return;
    if (!caller->left_recursive && is_finished(caller, next.done)) next.symbol = TAIL_CALL;
    const uint32_t index = (uint32_t)(parser->calls.count / ENTRY_WORDS);
    push_entry(parser, &parser->calls, (entry){callee, next});
    if (fr_meter_spend(parser->meter, 4)) {
        fr_id_heap_push(parser->meter, &parser->pending, ~node->group, index);
    }
}

static void go_on_in_set(fr_earley *parser, item at)
{
    if (at.done == AFTER_SEPARATOR) {
        set_offer(parser, at.symbol, at.context);
        return;
    }
    const fr_rules *rules = parser->rules;
    fr_symbol child = fr_rule_child(rules, &rules->nodes[at.symbol], FR_SET_SEPARATOR);
    if (at.done == AFTER_VALUE) {
        const set_outlook outlook = set_look_ahead(parser, at.symbol, at.context);
        if (outlook.may_end) return_to(parser, outlook.caller, at.symbol);
        if (!outlook.may_go_on) return;
        at.done = AFTER_SEPARATOR;
    } else {
        child = set_value(parser, at.symbol, at.context);
        at.done = AFTER_VALUE;
    }
    call(parser, child, at);
    if (rules->nodes[child].nullable) reach(parser, at);
}

/* Children that match "" are stepped over here, so a call only ever returns after some text. */
static void go_on_from(fr_earley *parser, item at)
{
    if (at.symbol == ACCEPT) {
        parser->accepting = true;
        return;
    }
    const fr_rules *rules = parser->rules;
    const fr_rule_node *node = &rules->nodes[at.symbol];
    if (node->kind == FR_IS_SET) {
        go_on_in_set(parser, at);
        return;
    }
    const bool finished = is_finished(node, at.done);
    if (finished || (node->kind == FR_IS_REPEAT && at.done >= node->min)) {
        return_to(parser, at.context, at.symbol);
    }
    if (finished) return;
    const bool is_sequence = node->kind == FR_IS_SEQUENCE;
    const fr_symbol child = fr_rule_child(rules, node, is_sequence ? at.done : 0);
    const item next = after(parser, at.symbol, at.done, at.context);
    call(parser, child, next);
    if (is_sequence && rules->nodes[child].nullable) reach(parser, next);
}

/* ---- Predicting ---- */

static void add_entries(fr_earley *parser, entry e)
{
    if (!parser->rules->nodes[e.callee].left_recursive) e.callee = 0;
    if (e.next.symbol != TAIL_CALL) {
        push_entry(parser, &parser->entries, e);
        return;
    }
    for (size_t i = 0, count = entry_count(parser, e.next.context); i < count; i++) {
        const entry inherited = entry_at(fr_interned(&parser->contexts, e.next.context), i);
        push_entry(parser, &parser->entries, (entry){e.callee, inherited.next});
    }
}

/* Handles the calls that open the members of a group. With SAME_CONTEXT, it adds those that stay
 * in the group to the entries; with a real context, it makes the others. */
static void open_group(fr_earley *parser, fr_symbol leader, uint32_t context)
{
    const fr_rules *rules = parser->rules;
    fr_symbol member = leader;
    do {
        const fr_rule_node *node = &rules->nodes[member];
        const size_t count = fr_leading_children(rules, node);
        for (uint32_t i = 0; i < count; i++) {
            const entry e = {fr_rule_child(rules, node, i), after(parser, member, i, context)};
            const bool inside = rules->nodes[e.callee].group == node->group;
            if (inside && context == SAME_CONTEXT) push_entry(parser, &parser->entries, e);
            if (!inside && context != SAME_CONTEXT) call(parser, e.callee, e.next);
        }
        member = node->next_in_group;
    } while (member != leader);
}

/* Takes every call of the next group off the heap, and gives the context that they make. */
static uint32_t gather_calls(fr_earley *parser, fr_symbol *callee)
{
    fr_id_heap *pending = &parser->pending;
    const uint32_t rank = fr_id_heap_next_rank(pending);
    const entry first = entry_at(parser->calls.at, fr_id_heap_pop(pending));
    const bool recursive = parser->rules->nodes[first.callee].left_recursive;
    *callee = first.callee;
    const bool alone = pending->count == 0 || fr_id_heap_next_rank(pending) != rank;
    if (alone && !recursive && first.next.symbol == TAIL_CALL) return first.next.context;

    parser->entries.count = 0;
    add_entries(parser, first);
    while (pending->count > 0 && fr_id_heap_next_rank(pending) == rank) {
        add_entries(parser, entry_at(parser->calls.at, fr_id_heap_pop(pending)));
    }
    if (recursive) open_group(parser, first.callee, SAME_CONTEXT);
    fr_ids_sort_unique(&parser->entries, 0, ENTRY_WORDS);
    return fr_intern(parser->meter, &parser->contexts, parser->entries.at, parser->entries.count);
}

/* Groups come callers first, so each has all its calls by its turn and is opened once. */
static void predict(fr_earley *parser)
{
    while (parser->pending.count > 0) {
        fr_symbol symbol;
        const uint32_t context = gather_calls(parser, &symbol);
        if (parser->meter->status != FR_OK) return;
        const fr_rule_node *node = &parser->rules->nodes[symbol];
        if (node->kind == FR_IS_SET) {
            set_offer(parser, symbol, context);
        } else if (node->count > 0) {
            open_group(parser, symbol, context);
        } else {
            const uint32_t what = node->first | (node->kind == FR_IS_TOKENS ? FR_THREAD_TOKENS : 0);
            fr_ids_append(parser->meter, &parser->threads, (const uint32_t[]){what, context}, 2);
        }
    }
}

static void run(fr_earley *parser)
{
    parser->threads.count = parser->calls.count = parser->pending.count = 0;
    parser->accepting = false;
    for (uint32_t i = 0; i < fr_interner_count(&parser->items); i++) {
        if (parser->meter->status != FR_OK) return;
        const uint32_t *words = fr_interned(&parser->items, i);
        go_on_from(parser, (item){words[0], words[1], words[2]});
    }
    predict(parser);
    fr_interner_clear(&parser->items);
}

uint32_t fr_earley_final_context(fr_earley *parser)
{
    return fr_intern(parser->meter, &parser->contexts, (const uint32_t[]){0, ACCEPT, 0, 0},
                     ENTRY_WORDS);
}

void fr_earley_begin(fr_earley *parser, fr_symbol top)
{
    reach(parser, (item){top, 0, fr_earley_final_context(parser)});
    run(parser);
}

void fr_earley_resume(fr_earley *parser, const uint32_t *contexts, size_t count)
{
    for (size_t i = 0; i < count; i++) return_to(parser, contexts[i], 0);
    run(parser);
}

static bool leads_to_another_context(entry e)
{
    return e.next.symbol != ACCEPT && e.next.context != SAME_CONTEXT;
}

void fr_earley_carry(fr_earley *to, const fr_earley *from, uint32_t *moved)
{
    const fr_interner *old = &from->contexts;
    for (uint32_t context = (uint32_t)fr_interner_count(old); context-- > 0;) {
        for (size_t i = 0; moved[context] && i < fr_interned_size(old, context) / ENTRY_WORDS;
             i++) {
            const entry e = entry_at(fr_interned(old, context), i);
            if (leads_to_another_context(e)) moved[e.next.context] = true;
        }
    }
    for (uint32_t context = 0; context < fr_interner_count(old); context++) {
        if (!moved[context]) continue;
        to->entries.count = to->meter->work = 0;
        for (size_t i = 0; i < fr_interned_size(old, context) / ENTRY_WORDS; i++) {
            entry e = entry_at(fr_interned(old, context), i);
            if (leads_to_another_context(e)) e.next.context = moved[e.next.context];
            push_entry(to, &to->entries, e);
        }
        fr_ids_sort_unique(&to->entries, 0, ENTRY_WORDS);
        moved[context] = fr_intern(to->meter, &to->contexts, to->entries.at, to->entries.count);
    }
}

void fr_earley_free(fr_earley *parser)
{
    fr_interner_free(&parser->contexts);
    fr_ids_free(&parser->threads);
    fr_interner_free(&parser->items);
    fr_ids_free(&parser->calls);
    fr_free(parser->pending.keys);
    fr_ids_free(&parser->entries);
    fr_ids_free(&parser->members);
    fr_hash_free(&parser->names);
    fr_hash_free(&parser->characters);
}

/* ---- Unordered sets, whose members come in any order and never twice ----
 *
 * No finite rules can say that, so a set keeps notes: which members have come, and the bytes of
 * each name that the grammar left open. Notes are contexts, stacked on the one that the set returns
 * to, so they are interned, rolled back and pruned with all the others. */

/* Symbols that no grammar has. A note is a context of one item, whose `done` is what it says. */
#define NOTE_MEMBER (UINT32_MAX - 2)
#define NOTE_BYTE (UINT32_MAX - 3)

/* What the notes add up to. The members that have come are listed, sorted, in `parser->members`. */
typedef struct tally {
    uint32_t caller;
    uint32_t count;
    uint32_t missing; /* required members */
    uint32_t groups;  /* that have had no member yet */
    fr_expr used;     /* the noted names, in every spelling */
} tally;

static uint32_t context_of(fr_earley *parser, item at)
{
    const uint32_t words[] = {0, at.symbol, at.done, at.context};
    return fr_intern(parser->meter, &parser->contexts, words, FR_COUNT_OF(words));
}

static item first_item(const fr_earley *parser, uint32_t context)
{
    const uint32_t *words = fr_interned(&parser->contexts, context);
    return (item){words[1], words[2], words[3]};
}

bool fr_context_takes_notes(const fr_earley *parser, uint32_t context)
{
    const item at = first_item(parser, context);
    return at.done == AFTER_NOTED_NAME && parser->rules->nodes[at.symbol].kind == FR_IS_SET;
}

uint32_t fr_context_note(fr_earley *parser, uint32_t context, uint8_t byte)
{
    item at = first_item(parser, context);
    at.context = context_of(parser, (item){NOTE_BYTE, byte, at.context});
    return context_of(parser, at);
}

/* Moves down past a name's bytes, to the note of its member, and returns how many there were. */
static size_t skip_name(fr_earley *parser, uint32_t *notes)
{
    size_t size = 0;
    for (; first_item(parser, *notes).symbol == NOTE_BYTE; size++)
        *notes = first_item(parser, *notes).context;
    fr_meter_spend(parser->meter, 1 + size / 4);
    return size;
}

/* The spellings of the name whose last byte is the note `last`. */
static fr_expr name_spellings(fr_earley *parser, uint32_t last, size_t size, bool single_quotes)
{
    const uint32_t key = 2 * last + single_quotes;
    fr_expr alike = fr_memo_get(&parser->names, key);
    if (alike != FR_NONE) return alike;
    char *text = fr_alloc(size, 1);
    if (!text) return fr_meter_no_memory(parser->meter);
    uint32_t note = last;
    for (size_t i = size; i-- > 0; note = first_item(parser, note).context)
        text[i] = (char)first_item(parser, note).done;
    alike = fr_json_spellings(parser->exprs, &parser->characters, text, size, single_quotes);
    fr_memo_put(parser->meter, &parser->names, key, alike);
    fr_free(text);
    return alike;
}

static bool takes_single_quotes(const fr_earley *parser, const fr_rule_node *set)
{
    const fr_rules *rules = parser->rules;
    for (uint32_t i = set->named; i < fr_member_count(set); i++) {
        const fr_rule_node *name = &rules->nodes[fr_member_name(rules, set, i)];
        if (name->kind == FR_IS_TERMINAL && fr_may_be_single_quoted(parser->exprs, name->first))
            return true;
    }
    return false;
}

static tally add_up(fr_earley *parser, const fr_rule_node *set, uint32_t notes)
{
    const bool single_quotes = takes_single_quotes(parser, set);
    tally sum = {.missing = set->required, .groups = set->groups};
    const size_t base = parser->exprs->stack.count;
    parser->members.count = 0;
    for (;; sum.count++) {
        const uint32_t last = notes;
        const size_t size = skip_name(parser, &notes);
        const item note = first_item(parser, notes);
        if (note.symbol != NOTE_MEMBER) break;
        if (size) fr_push_member(parser->exprs, name_spellings(parser, last, size, single_quotes));
        if (!size) fr_ids_push(parser->meter, &parser->members, note.done);
        sum.missing -= note.done < set->required;
        sum.groups &= ~fr_member_groups(parser->rules, set, note.done);
        notes = note.context;
    }
    fr_ids_sort_unique(&parser->members, 0, 1);
    sum.caller = notes;
    sum.used = fr_make_or(parser->exprs, base);
    return sum;
}

/* Finds the first member from `*index` on that may come next, and returns what is left of its
 * names. NOTHING if there is none. `*seen` is the item in `parser->members`. */
static fr_expr next_name(fr_earley *parser, const fr_rule_node *set, const tally *sum,
                         uint32_t *index, size_t *seen)
{
    const fr_rules *rules = parser->rules;
    const bool has_room = sum->count + sum->missing < set->max;
    const uint32_t end = has_room ? fr_member_count(set) : set->required;
    for (; *index < end && fr_meter_spend(parser->meter, 1); ++*index) {
        if (*seen < parser->members.count && parser->members.at[*seen] == *index) {
            ++*seen;
            continue;
        }
        if (fr_member_value(rules, set, *index) == FR_SYMBOL_NOTHING) continue;
        fr_expr name = rules->nodes[fr_member_name(rules, set, *index)].first;
        if (*index >= set->named) name = fr_make_difference(parser->exprs, name, sum->used);
        if (fr_expr_is_live(parser->exprs, name)) return name;
    }
    return FR_EXPR_NOTHING;
}

/* Adds a thread for the name of each member that may come next. */
static void set_offer(fr_earley *parser, fr_symbol set, uint32_t notes)
{
    const fr_rule_node *node = &parser->rules->nodes[set];
    const tally sum = add_up(parser, node, notes);
    size_t seen = 0;
    for (uint32_t i = 0;; i++) {
        const fr_expr name = next_name(parser, node, &sum, &i, &seen);
        if (name == FR_EXPR_NOTHING) return;
        const item then = {set, i < node->named ? AFTER_NAME : AFTER_NOTED_NAME,
                           context_of(parser, (item){NOTE_MEMBER, i, notes})};
        const uint32_t thread[] = {name, context_of(parser, then)};
        fr_ids_append(parser->meter, &parser->threads, thread, 2);
    }
}

/* The value of the member whose name has just ended. */
static fr_symbol set_value(fr_earley *parser, fr_symbol set, uint32_t notes)
{
    skip_name(parser, &notes);
    const fr_rules *rules = parser->rules;
    return fr_member_value(rules, &rules->nodes[set], first_item(parser, notes).done);
}

static set_outlook set_look_ahead(fr_earley *parser, fr_symbol set, uint32_t notes)
{
    const fr_rule_node *node = &parser->rules->nodes[set];
    const tally sum = add_up(parser, node, notes);
    uint32_t index = 0;
    size_t seen = 0;
    return (set_outlook){
        .caller = sum.caller,
        .may_end = sum.missing == 0 && sum.groups == 0 && sum.count >= node->min,
        .may_go_on = next_name(parser, node, &sum, &index, &seen) != FR_EXPR_NOTHING,
    };
}
