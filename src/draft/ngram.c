/* Guesses that the text goes on as it did the last times that it ended this way.
 *
 * Hash chains find a bounded number of earlier places that end like the text, so a look-up costs
 * the same in any context. The tokens that followed those places are scored by how long the match
 * is and how well the places agree, and each such class learns how often it proves right. */

#include "base/alloc.h"
#include "draft/drafter.h"
#include "draft/record.h"

static const size_t ORDERS[] = {6, 3, 2, 1};

enum {
    ORDER_COUNT = FR_COUNT_OF(ORDERS),
    PLACES_PER_ORDER = 16,
    LONGEST_MATCH = 32,
    BRANCHES = 4,
    LENGTH_CLASSES = 7,
    SHARE_CLASSES = 5,
    CLASSES = LENGTH_CLASSES * SHARE_CLASSES * 2,
    PRIOR_TRIALS = 6, /* what a class's first estimate is worth */
};

typedef struct calibration {
    fr_record classes[CLASSES];
} calibration;

/* A place is the index of the token that followed; 0 ends a chain. */
typedef struct links {
    uint32_t by_order[ORDER_COUNT];
} links;

typedef struct place_index {
    links *latest; /* by hash */
    size_t buckets;
    links *earlier; /* by place */
    size_t capacity;
    size_t count;
} place_index;

static size_t bucket_of(const place_index *index, const fr_token *end, size_t order)
{
    uint64_t hash = 0;
    for (const fr_token *token = end - order; token < end; token++)
        hash = (hash + (uint32_t)*token + 1) * 0x9E3779B97F4A7C15;
    return (hash >> 32) & (index->buckets - 1);
}

static bool catch_up(place_index *index, const fr_token *tokens, size_t count)
{
    if (count > index->buckets) {
        size_t buckets = 1024;
        while (buckets < 2 * count) buckets *= 2;
        links *latest = fr_alloc_zeroed(buckets, sizeof *latest);
        if (!latest) return false;
        fr_free(index->latest);
        index->latest = latest;
        index->buckets = buckets;
        index->count = 0;
    }
    if (!FR_RESERVE(index->earlier, index->capacity, count)) return false;
    for (; index->count < count; index->count++) {
        for (size_t o = 0; o < ORDER_COUNT; o++) {
            if (index->count < ORDERS[o]) continue;
            uint32_t *latest =
                &index->latest[bucket_of(index, tokens + index->count, ORDERS[o])].by_order[o];
            index->earlier[index->count].by_order[o] = *latest;
            *latest = (uint32_t)index->count;
        }
    }
    return true;
}

/* The last tokens of the text, with a branch of guesses after it. */
typedef struct ending {
    fr_token tokens[LONGEST_MATCH];
    size_t count; /* they fill the array's end */
} ending;

static ending ending_at(const fr_draft_request *request, const fr_tree *tree, size_t node)
{
    ending e = {.count = 0};
    for (; node && e.count < LONGEST_MATCH; node = tree->nodes[node].parent) {
        e.tokens[LONGEST_MATCH - ++e.count] = tree->nodes[node].token;
    }
    for (size_t at = request->count; at > 0 && e.count < LONGEST_MATCH;) {
        e.tokens[LONGEST_MATCH - ++e.count] = request->tokens[--at];
    }
    return e;
}

static size_t match_length(const ending *e, const fr_token *tokens, size_t place)
{
    const size_t most = FR_MIN(e->count, place);
    size_t length = 0;
    while (length < most && tokens[place - 1 - length] == e->tokens[LONGEST_MATCH - 1 - length])
        length++;
    return length;
}

typedef struct follower {
    fr_token token;
    float weight;
    size_t longest;
    size_t places;
} follower;

typedef struct followers {
    follower list[ORDER_COUNT * PLACES_PER_ORDER];
    size_t count;
    float weight;
} followers;

static void count_follower(followers *all, fr_token token, size_t length, float recency)
{
    follower *f = all->list;
    while (f < all->list + all->count && f->token != token) f++;
    if (f == all->list + all->count) all->list[all->count++] = (follower){.token = token};
    const float weight = (float)(length * length * length) * recency;
    f->weight += weight;
    f->longest = FR_MAX(f->longest, length);
    f->places++;
    all->weight += weight;
}

static void find_followers(const place_index *index, const fr_token *tokens, const ending *e,
                           followers *all)
{
    all->count = 0;
    all->weight = 0;
    for (size_t o = 0; o < ORDER_COUNT; o++) {
        if (e->count < ORDERS[o]) continue;
        uint32_t place =
            index->latest[bucket_of(index, e->tokens + LONGEST_MATCH, ORDERS[o])].by_order[o];
        float recency = 1;
        for (size_t seen = 0; place && seen < PLACES_PER_ORDER; seen++) {
            const size_t length = match_length(e, tokens, place);
            if (length >= ORDERS[o] &&
                (o == 0 || length < ORDERS[o - 1])) { /* count a place once */
                count_follower(all, tokens[place], length, recency);
                recency *= 0.9F;
            }
            place = index->earlier[place].by_order[o];
        }
    }
}

typedef struct guess {
    fr_token token;
    size_t parent;
    float probability;
    float chance;
    uint32_t class;
} guess;

static guess estimate(const calibration *learned, const follower *f, float total_weight)
{
    static const struct {
        size_t longest;
        float first_estimate;
    } LENGTHS[LENGTH_CLASSES] = {{1, 0.25F},
                                 {2, 0.45F},
                                 {3, 0.58F},
                                 {5, 0.7F},
                                 {9, 0.8F},
                                 {19, 0.88F},
                                 {LONGEST_MATCH, 0.95F}};

    size_t length = 0;
    while (f->longest > LENGTHS[length].longest) length++;
    const float share = f->weight / total_weight;
    const size_t agreement =
        (size_t)(share > 0.1F) + (share > 0.3F) + (share > 0.55F) + (share > 0.85F);
    const size_t class = (length * SHARE_CLASSES + agreement) * 2 + (f->places > 1);
    const float prior =
        FR_MIN(0.97F, LENGTHS[length].first_estimate * share * (f->places > 1 ? 1.15F : 1));
    return (guess){.token = f->token,
                   .probability = fr_record_estimate(learned->classes[class], prior, PRIOR_TRIALS),
                   .class = (uint32_t) class};
}

/* Guesses that are not in the tree yet. */
typedef struct frontier {
    guess list[BRANCHES * FR_MAX_GUESSES];
    size_t count;
} frontier;

/* What the grammar forbids takes no share from what it allows. */
static void drop_forbidden(followers *all, fr_tree *tree, size_t node)
{
    size_t kept = 0;
    all->weight = 0;
    for (const follower *f = all->list; f < all->list + all->count; f++) {
        if (!fr_tree_allows(tree, node, f->token)) continue;
        all->weight += f->weight;
        all->list[kept++] = *f;
    }
    all->count = kept;
}

static void expand(const calibration *learned, const place_index *index,
                   const fr_draft_request *request, fr_tree *tree, size_t node, frontier *open)
{
    if (tree->nodes[node].depth == tree->max_depth) return;
    const ending e = ending_at(request, tree, node);
    followers all;
    find_followers(index, request->tokens, &e, &all);
    if (tree->matcher) drop_forbidden(&all, tree, node);
    for (size_t branch = 0; branch < BRANCHES && all.count > 0; branch++) {
        follower *best = all.list;
        for (follower *f = all.list + 1; f < all.list + all.count; f++)
            best = f->weight > best->weight ? f : best;
        guess g = estimate(learned, best, all.weight);
        g.parent = node;
        g.chance = tree->nodes[node].chance * g.probability;
        /* The root's children are always added, so that a class that looks poor can recover. */
        if (node == 0 || g.chance >= request->least_chance) open->list[open->count++] = g;
        *best = all.list[--all.count];
    }
}

static void propose(void *shared, void *sequence, const fr_draft_request *request, fr_tree *tree)
{
    if (!catch_up(sequence, request->tokens, request->count)) return;
    frontier open;
    open.count = 0;
    for (size_t node = request->first_new; node < tree->count; node++) {
        if (tree->nodes[node].chance >= request->least_chance)
            expand(shared, sequence, request, tree, node, &open);
    }
    for (size_t added = 0; added < request->most && open.count > 0; added++) {
        guess *best = open.list;
        for (guess *g = open.list + 1; g < open.list + open.count; g++)
            best = g->chance > best->chance ? g : best;
        const size_t fresh = tree->count;
        const size_t node =
            fr_tree_add(tree, best->parent, best->token, best->probability, best->class);
        *best = open.list[--open.count];
        if (node == fresh) expand(shared, sequence, request, tree, node, &open);
    }
}

static void learn(void *shared, const fr_node *node, bool right)
{
    fr_record_learn(&((calibration *)shared)->classes[node->note], right);
}

static void forget(void *shared, void *sequence)
{
    (void)shared;
    place_index *index = sequence;
    fr_free(index->latest);
    fr_free(index->earlier);
}

const fr_drafter fr_drafter_ngram = {
    .sources = 1 << FR_SOURCE_NGRAM,
    .shared_size = sizeof(calibration),
    .sequence_size = sizeof(place_index),
    .continues_others = true,
    .propose = propose,
    .learn = learn,
    .forget = forget,
};
