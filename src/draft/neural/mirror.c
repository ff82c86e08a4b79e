#include "draft/neural/mirror.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

enum {
    MOST_IMPORTED = FR_MAX_GUESSES / 2,
    MOST_COMPLETIONS = 4096, /* text that starts more tokens than this is not healed */
    HEALED_CHILDREN = 3,
};

/* Healing costs a row, so the longer tokens must be this common beside the one that we have. */
static const float RARE = 0.03F;
static const float SUPPORT_WEIGHT = 20; /* what another drafter's certainty multiplies odds by */
static const float MEAN_GUMBEL = 0.5772F;
static const float GROWTH_PRIOR = 3; /* as if seen so many times */
static const float GROWTH_KEPT = 0.98F;

/* ---- From one tree to another ---- */

/* The node of `tree` that spells what `node` does and then `text`, or FR_NO_NODE. Nodes that are
 * added have no chance yet. */
static uint8_t graft(fr_tree *tree, const fr_lexicon *lexicon, size_t node, fr_bytes text,
                     fr_estimator by, fr_token_list *list)
{
    if (node == FR_NO_NODE || !FR_RESERVE(list->ids, list->capacity, FR_LOOSE_TOKENS))
        return FR_NO_NODE;
    list->count = FR_MIN(tree->nodes[node].depth, FR_LOOSE_TOKENS);
    for (size_t i = list->count; i-- > 0; node = tree->nodes[node].parent)
        list->ids[i] = tree->nodes[node].token;
    if (!fr_lexicon_append(lexicon, list, 0, text)) return FR_NO_NODE;
    for (size_t i = 0; i < list->count; i++) {
        node = fr_tree_add(tree, node, list->ids[i], 0, by);
        if (node == 0) return FR_NO_NODE;
    }
    return (uint8_t)node;
}

/* Gives each node the sum of what `leaves` the tree at it and below it. */
static void add_up(fr_tree *tree, float *leaves)
{
    for (size_t i = tree->count; i-- > 1;) {
        tree->nodes[i].chance = FR_MIN(leaves[i], 1);
        leaves[tree->nodes[i].parent] += leaves[i];
    }
}

/* Where a node went, or else its nearest ancestor that went anywhere. */
static size_t nearest(const fr_tree *tree, const uint8_t *places, size_t node)
{
    while (places[node] == FR_NO_NODE) node = tree->nodes[node].parent;
    return places[node];
}

static size_t image_of(fr_mirror *m, size_t node)
{
    for (; m->imaged <= node; m->imaged++) {
        const fr_node *next = &m->tree.nodes[m->imaged];
        const fr_bytes bytes = fr_spelling(&m->bridge->draft, next->token);
        const size_t start = m->ends[next->parent];
        const size_t known = FR_MIN(m->pending - FR_MIN(start, m->pending), bytes.size);
        m->ends[m->imaged] = (uint32_t)(start + bytes.size);
        m->in_image[m->imaged] =
            graft(&m->image, &m->bridge->target, m->in_image[next->parent],
                  (fr_bytes){bytes.data + known, bytes.size - known}, next->proposer, &m->scratch);
    }
    return m->in_image[node];
}

/* The target's token for both, if it has one. */
static fr_token merged(const fr_mirror *m, fr_token first, fr_token second)
{
    const fr_lexicon *target = &m->bridge->target;
    return fr_lexicon_find(target, fr_spelling(target, first), fr_spelling(target, second));
}

/* Beside the grammar, it rules out what the target would have joined to its last token. A lone
 * space is an exception, since it often goes with what follows. */
static bool allows(fr_tree *tree, size_t parent, fr_token token)
{
    fr_mirror *m = (fr_mirror *)tree;
    const size_t above = image_of(m, parent);
    if (m->ends[parent] < m->pending) return true;
    const fr_token first = fr_bridge_to_target(m->bridge, token);
    if (above == FR_NO_NODE || first == FR_NO_TOKEN) return false;
    const fr_bytes bytes = fr_spelling(&m->bridge->target, first);
    const bool space = bytes.size == 1 && bytes.data[0] == ' ';
    if (above == 0 && !space && merged(m, m->image.nodes[0].token, first) != FR_NO_TOKEN)
        return false;
    return fr_tree_allows(&m->image, above, first);
}

/* ---- Healing ---- */

/* Lists the commonest tokens that start with `text` and that the target would cut right after it.
 * If we have it in `pieces`, one may be just that text. Returns how common they are, taking an id
 * for a rank. */
static float find_endings(fr_mirror *m, fr_bytes text, bool pieces)
{
    const fr_completions all = fr_lexicon_complete(&m->bridge->draft, text);
    float frequency = 0;
    m->ending_count = 0;
    if (text.size >= 32 || all.total > MOST_COMPLETIONS) return 0;
    for (size_t list = 0; list < FR_COUNT_OF(all.counts); list++) {
        for (size_t i = 0; i < all.counts[list]; i++) {
            fr_token token = all.tokens[list][i];
            const bool whole = pieces && fr_spelling(&m->bridge->draft, token).size == text.size;
            if (!whole && !(m->bridge->tokens[token].cuts >> text.size & 1)) continue;
            frequency += 1 / (float)(token + 1);
            for (size_t k = 0; k < m->ending_count; k++) {
                const fr_token rarer = FR_MAX(token, m->endings[k]);
                m->endings[k] = FR_MIN(token, m->endings[k]);
                token = rarer;
            }
            if (m->ending_count < FR_MOST_ENDINGS) m->endings[m->ending_count++] = token;
        }
    }
    return frequency;
}

/* Puts the root before the most tokens that may together be the start of one. */
static void choose_root(fr_mirror *m, fr_history text, size_t fixed)
{
    for (size_t loose = FR_MIN(FR_LOOSE_TOKENS, text.count - 1 - fixed); loose > 0; loose--) {
        const fr_token *tail = text.tokens + text.count - loose;
        fr_buffer bytes = {0};
        fr_spell(&m->bridge->draft, tail, loose, &bytes);
        const float frequency = find_endings(m, (fr_bytes){bytes.data, bytes.size}, loose > 1);
        m->pending = bytes.size;
        m->root = text.count - 1 - loose;
        fr_buffer_free(&bytes);
        if (frequency > (loose > 1 ? 0 : RARE / (float)(*tail + 1))) return;
    }
    m->root = text.count - 1;
    m->pending = m->ending_count = 0;
}

static float logit_at_root(const fr_mirror *m, const fr_draft_vocabulary *vocabulary,
                           const fr_logits *logits, fr_token token)
{
    const size_t child = fr_tree_child(&m->tree, 0, token);
    float support = child ? m->tree.nodes[child].chance : 0;
    if (child == 1) support -= FR_MIN(support, fr_tree_uncovered(&m->tree, m->stem));
    const int32_t column = fr_draft_column(vocabulary, token);
    const float logit = column < 0 ? -INFINITY : logits->values[column];
    return isfinite(logit) ? logit + logf(1 + SUPPORT_WEIGHT * support) : -INFINITY;
}

/* Whether the grammar, if there is one, allows what an ending adds to the text. */
static bool may_end(fr_mirror *m, fr_token ending)
{
    if (!m->image.matcher) return true;
    const fr_bytes bytes = fr_spelling(&m->bridge->draft, ending);
    m->scratch.count = 0;
    fr_lexicon_append(&m->bridge->target, &m->scratch, 0,
                      (fr_bytes){bytes.data + m->pending, bytes.size - m->pending});
    return m->scratch.count == 0 || fr_tree_allows(&m->image, 0, m->scratch.ids[0]);
}

void fr_mirror_heal(fr_mirror *m, const fr_draft_vocabulary *vocabulary, const fr_logits *logits)
{
    fr_candidate list[FR_MOST_ENDINGS + FR_MAX_GUESSES];
    size_t count = 0;
    for (size_t i = 1; i < m->tree.count; i++) {
        if (m->tree.nodes[i].parent == 0) list[count++].token = m->tree.nodes[i].token;
    }
    for (size_t i = 0; i < m->ending_count; i++) {
        if (!fr_tree_child(&m->tree, 0, m->endings[i]) && may_end(m, m->endings[i]))
            list[count++].token = m->endings[i];
    }
    for (size_t i = 0; i < count; i++)
        list[i].logit = logit_at_root(m, vocabulary, logits, list[i].token);
    fr_sort_best_first(list, count);
    if (count == 0 || list->logit == -INFINITY) return;
    float total = 0;
    for (size_t i = 0; i < count; i++) total += expf(list[i].logit - list->logit);
    const fr_estimator by = {.drafter = m->real.id};
    for (size_t i = 0; i < count; i++) {
        const float share = FR_MAX(expf(list[i].logit - list->logit) / total, 1e-4F);
        const size_t child = fr_tree_child(&m->tree, 0, list[i].token);
        if (child)
            fr_tree_revise(&m->tree, child, share, by);
        else if (i < HEALED_CHILDREN && share > RARE)
            fr_tree_add(&m->tree, 0, list[i].token, share, by);
    }
}

/* ---- There ---- */

static void bring_over(fr_mirror *m)
{
    const fr_tree *real = m->real.tree;
    const float least = fr_tree_nth_chance(real, MOST_IMPORTED);
    float leaves[FR_MAX_GUESSES] = {0};
    memset(m->support, 0, sizeof m->support);
    m->of_real[0] = (uint8_t)m->stem;
    m->real_count = real->count;
    for (size_t i = 0; i < real->count; i++) {
        const fr_node *node = &real->nodes[i];
        if (i > 0) {
            const bool wanted = node->chance >= least && m->tree.count < MOST_IMPORTED;
            m->of_real[i] =
                graft(&m->tree, &m->bridge->draft, wanted ? m->of_real[node->parent] : FR_NO_NODE,
                      fr_spelling(&m->bridge->target, node->token), node->proposer, &m->scratch);
        }
        if (m->of_real[i] != FR_NO_NODE) m->support[m->of_real[i]] = node->chance;
        leaves[nearest(real, m->of_real, i)] += fr_tree_uncovered(real, i);
    }
    add_up(&m->tree, leaves);
}

void fr_mirror_open(fr_mirror *m, const fr_bridge *bridge, const fr_draft_job *job, fr_history text,
                    size_t fixed)
{
    fr_tree *real = job->tree;
    m->bridge = bridge;
    m->real = *job;
    choose_root(m, text, fixed);
    /* The draft model may need several tokens for one of the target's. */
    fr_tree_start(&m->tree, text.tokens[m->root], FR_LOOSE_TOKENS + 2 * real->max_depth);
    m->stem = 0;
    for (size_t i = m->root + 1; i < text.count; i++)
        m->stem = fr_tree_add(&m->tree, m->stem, text.tokens[i], 1, (fr_estimator){0, job->id});
    fr_tree_constrain(&m->tree, bridge->draft.index->tokenizer, NULL);
    bring_over(m);

    fr_tree_start(&m->image, real->nodes[0].token, real->max_depth);
    fr_tree_matcher_at(real, 0);
    fr_tree_constrain(&m->image, bridge->target.index->tokenizer, real->matcher);
    m->image.matcher_status = real->matcher_status;
    m->imaged = 1;
    m->in_image[0] = 0;
    m->ends[0] = 0;
    m->tree.filter = allows;
}

/* ---- And back ---- */

/* That the target will make a longer token of this one, if its text comes. */
static float chance_to_grow(const fr_mirror *m, const fr_token_growth *growth, fr_token token)
{
    const fr_bytes bytes = fr_spelling(&m->bridge->target, token);
    const fr_completions longer = fr_lexicon_complete(&m->bridge->target, bytes);
    if (bytes.size == 0 || longer.total <= 1) return 0;
    const uint8_t last = (uint8_t)bytes.data[bytes.size - 1];
    const bool digit = last >= '0' && last <= '9';
    const bool letter = (last | 32) >= 'a' && (last | 32) <= 'z';
    const float prior = digit ? 0.45F : letter ? 0.04F : 0.2F;
    const size_t slot = (size_t)token % FR_GROWTH_SLOTS;
    return (growth->grew[slot] + GROWTH_PRIOR * prior) / (growth->seen[slot] + GROWTH_PRIOR);
}

/* That its last token is not yet whole. A guess in the target's own tokens has said that it is. */
static float unfinished(const fr_mirror *m, const fr_token_growth *growth, size_t node,
                        size_t place)
{
    const float chance = m->tree.nodes[node].chance;
    if (m->support[node] >= chance) return 0;
    return FR_MIN(1 - m->support[node] / chance,
                  chance_to_grow(m, growth, m->image.nodes[place].token));
}

size_t fr_mirror_nodes_for(fr_mirror *m, const fr_token_growth *growth, size_t guesses)
{
    if (guesses == 0) return 0;
    fr_candidate likeliest[FR_MAX_GUESSES];
    const size_t count = m->tree.count - 1;
    image_of(m, count);
    for (size_t i = 0; i < count; i++)
        likeliest[i] = (fr_candidate){(fr_token)(i + 1), m->tree.nodes[i + 1].chance};
    fr_sort_best_first(likeliest, count);

    float whole[FR_MAX_GUESSES] = {0}; /* by the image's nodes: what each has counted for */
    float missing = (float)guesses;
    size_t taken = 0;
    for (; taken < count && missing > 0.5F; taken++) {
        const size_t node = (size_t)likeliest[taken].token;
        const size_t place = m->in_image[node];
        if (place == FR_NO_NODE || place == 0) continue;
        const size_t before = m->in_image[m->tree.nodes[node].parent];
        bool passed = false;
        float share = 1 - unfinished(m, growth, node, place);
        for (size_t i = place; i; i = m->image.nodes[i].parent, share = 1) {
            passed |= i == before;
            missing -= FR_MAX(0, share - whole[i]);
            whole[i] = FR_MAX(share, whole[i]);
        }
        if (passed || before == 0) continue;
        missing += whole[before]; /* it has become part of this one */
        whole[before] = 0;
    }
    return taken + (size_t)ceilf(FR_MAX(0, missing - 0.5F));
}

/* Gives the image its chances. */
static void weigh_image(fr_mirror *m, const bool *scored, const fr_token_growth *growth)
{
    float leaves[FR_MAX_GUESSES] = {0};
    for (size_t i = 1; i < m->tree.count; i++) {
        const size_t place = nearest(&m->tree, m->in_image, i);
        const float chance = fr_tree_uncovered(&m->tree, i);
        if (place == 0 || chance == 0) continue;
        /* A scored node has its likeliest continuations as children. */
        const float grows = unfinished(m, growth, i, place) / (scored[i] ? 2.0F : 1);
        leaves[place] += chance * (1 - grows);
        leaves[m->image.nodes[place].parent] += chance * grows;
    }
    add_up(&m->image, leaves);
}

static bool is_ours(const fr_mirror *m, const fr_node *node)
{
    return (node->revised ? node->reviser : node->proposer).drafter == m->real.id;
}

/* Marks the image's nodes whose text the draft model has had a say in. */
static void find_judged(const fr_mirror *m, bool *judged)
{
    const fr_node *image = m->image.nodes;
    for (size_t i = m->stem + 1; i < m->tree.count; i++) {
        if (m->in_image[i] == FR_NO_NODE) continue;
        size_t before = m->in_image[m->tree.nodes[i].parent];
        bool ours = is_ours(m, &m->tree.nodes[i]);
        /* Up to where its path parts from its parent's, whose last tokens it may have taken in. */
        for (size_t after = m->in_image[i]; after != before;) {
            if (image[before].depth >= image[after].depth) {
                ours |= judged[before];
                before = image[before].parent;
            } else {
                judged[after] |= ours;
                after = image[after].parent;
            }
        }
    }
}

static void take_back(fr_mirror *m, size_t vocabulary)
{
    const fr_draft_terms *terms = m->real.terms;
    fr_tree *real = m->real.tree;
    const fr_estimator by = {.drafter = m->real.id};
    bool judged[FR_MAX_GUESSES] = {false};
    find_judged(m, judged);

    const float floor = FR_MAX(terms->least_chance, fr_tree_nth_chance(&m->image, terms->most) / 2);
    uint8_t in_real[FR_MAX_GUESSES] = {0};
    for (size_t i = 1; i < m->image.count; i++) {
        const fr_node *guess = &m->image.nodes[i];
        const size_t parent = in_real[guess->parent];
        in_real[i] = FR_NO_NODE;
        if (parent == FR_NO_NODE || (size_t)guess->token >= vocabulary) continue;
        const float probability = fr_tree_probability(&m->image, guess);
        size_t node = fr_tree_child(real, parent, guess->token);
        if (node && judged[i]) {
            fr_tree_revise(real, node, probability, by);
        } else if (!node && guess->chance > 0 && guess->chance >= floor) {
            node = fr_tree_add(real, parent, guess->token, probability, by);
        }
        if (node) in_real[i] = (uint8_t)node;
    }
    /* From here on, each real node has the likeliest of ours that spells the same. */
    memset(m->of_real + 1, FR_NO_NODE, sizeof m->of_real - 1);
    m->real_count = real->count;
    for (size_t i = m->stem + 1; i < m->tree.count; i++) {
        if (m->in_image[i] == FR_NO_NODE || in_real[m->in_image[i]] == FR_NO_NODE) continue;
        uint8_t *known = &m->of_real[in_real[m->in_image[i]]];
        if (*known == FR_NO_NODE || m->tree.nodes[i].chance > m->tree.nodes[*known].chance)
            *known = (uint8_t)i;
    }
}

void fr_mirror_close(fr_mirror *m, const bool *scored, const fr_token_growth *growth,
                     size_t vocabulary)
{
    if (scored[0]) image_of(m, m->tree.count - 1);
    fr_tree_release(&m->image);
    fr_tree_note(m->real.tree, m->image.matcher_status);
    if (!scored[0]) return;
    weigh_image(m, scored, growth);
    take_back(m, vocabulary);
}

/* ---- After the pass ---- */

static bool starts_with(fr_bytes text, fr_bytes start)
{
    return text.size >= start.size && memcmp(text.data, start.data, start.size) == 0;
}

static void learn_growth(const fr_mirror *m, size_t place, fr_history real, fr_token_growth *growth)
{
    if (place == 0 || place == FR_NO_NODE) return;
    const fr_node *last = &m->image.nodes[place];
    const size_t position = m->real.text.count - 1 + last->depth;
    if (position >= real.count) return;
    const size_t slot = (size_t)last->token % FR_GROWTH_SLOTS;
    growth->seen[slot] = growth->seen[slot] * GROWTH_KEPT + 1;
    growth->grew[slot] =
        growth->grew[slot] * GROWTH_KEPT + (real.tokens[position] != last->token ? 1.0F : 0);
}

size_t fr_mirror_judge(const fr_mirror *m, fr_history real_text, fr_history text,
                       fr_token_growth *growth, fr_mirror_verdict verdicts[FR_MAX_GUESSES])
{
    const fr_lexicon *draft = &m->bridge->draft;
    bool reached[FR_MAX_GUESSES] = {false};
    reached[0] = m->root < text.count && text.tokens[m->root] == m->tree.nodes[0].token;
    size_t count = 0;
    for (size_t i = 1; i < m->imaged; i++) {
        const fr_node *guess = &m->tree.nodes[i];
        const size_t position = m->root + guess->depth;
        if (!reached[guess->parent] || position >= text.count) continue;
        const fr_token actual = text.tokens[position];
        reached[i] = guess->token == actual;
        if (reached[i]) learn_growth(m, m->in_image[i], real_text, growth);
        /* The text's last token may yet become the guess. */
        const bool open = !reached[i] && position + 1 == text.count &&
                          starts_with(fr_spelling(draft, guess->token), fr_spelling(draft, actual));
        if (open || !is_ours(m, guess) || m->ends[guess->parent] < m->pending) continue;
        const fr_estimator by = guess->revised ? guess->reviser : guess->proposer;
        verdicts[count++] = (fr_mirror_verdict){i, by.note, reached[i]};
    }
    return count;
}

/* ---- For both kinds of job ---- */

float fr_mirror_noise(const fr_draft_job *job, size_t node, fr_token token)
{
    fr_mirror *m = job->mirror;
    if (!m) return fr_draft_noise(job, job->tree->nodes[node].depth, token);
    if (job->request->temperature <= 0) return 0;
    const size_t place = image_of(m, node);
    const fr_token first = fr_bridge_to_target(m->bridge, token);
    if (place == FR_NO_NODE || first == FR_NO_TOKEN) return 0;
    const fr_node *last = &m->image.nodes[place];
    const fr_token longer = place ? merged(m, last->token, first) : FR_NO_TOKEN;
    if (longer == FR_NO_TOKEN) return fr_draft_noise(&m->real, last->depth, first);
    /* That was settled a draw earlier, between the last token and the longer one. */
    return fr_draft_noise(&m->real, last->depth - 1U, longer) -
           fr_draft_noise(&m->real, last->depth - 1U, last->token) +
           MEAN_GUMBEL * job->request->temperature;
}

size_t fr_mirror_node(const fr_mirror *m, size_t real_node)
{
    return !m ? real_node : real_node < m->real_count ? m->of_real[real_node] : FR_NO_NODE;
}
