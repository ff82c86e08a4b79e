/* Drafting across tokenizers, with models that recite one text in different tokens. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "draft/neural/mirror.h"
#include "draft/neural/transcript.h"
#include "support/reciter.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { ANSWER = 48, USERS = 8 };

/* Each has tokens that are several of the other's: words, digits, and the bytes of a character. */
static const char ONE[] =
    " photosynthesis| ma|kes|123|45|.\n|世|~🙂| un|fort|unately|<call>| it";
static const char OTHER[] =
    " photo|synthesis| makes|1|2|3|4|5|.|\n|~世|🙂| unfortunately|<|call|>| it";

static fr_model *one;
static fr_model *other;

static int set_up(void **state)
{
    (void)state;
    one =
        reciter_open((reciter){"one.gguf", ONE,
                               .chat_template = "{% for m in messages %}<call>{{ m.role }}: "
                                                "{{ m.content }}\n{% endfor %}<call>assistant: "});
    other = reciter_open((reciter){"other.gguf", OTHER,
                                   .chat_template = "Be brief.{% for m in messages %}[{{ m.role }}]"
                                                    "{{ m.content }}{% endfor %}[assistant]"});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fr_model_close(one);
    fr_model_close(other);
    return 0;
}

static fr_tokens tokenize(const fr_model *model, const char *text)
{
    fr_error error;
    fr_tokens tokens;
    assert_ok(fr_tokenize(fr_model_tokenizer(model), text, strlen(text),
                          FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, &tokens, &error));
    return tokens;
}

static fr_bridge bridge_between(const fr_tokenizer *target, const fr_tokenizer *draft)
{
    fr_error error;
    fr_pool *pool = NULL;
    assert_ok(fr_pool_create(2, &pool, &error));
    fr_bridge bridge = {0};
    assert_ok(fr_bridge_init(&bridge, target, draft, pool, &error));
    fr_pool_free(pool);
    return bridge;
}

typedef struct trial {
    const fr_model *target;
    const fr_model *draft; /* NULL for plain decoding */
    int32_t guesses;
    const char *prompt;
    size_t cut; /* of its last tokens, for the first user; one more for each of the others */
    size_t users;
    float temperature;
    const char *verify;
    const fr_grammar *grammar;
} trial;

typedef struct tally {
    fr_token tokens[USERS][ANSWER];
    size_t passes;
    size_t accepted;
} tally;

static tally run(trial t)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = t.draft ? "model" : "none";
    options.draft_model = t.draft;
    options.draft_min = options.draft_max = t.guesses;
    options.verify = t.verify;
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(t.target, &options, &engine, &error));
    fr_tokens prompt = tokenize(t.target, t.prompt);
    fr_request *requests[USERS];
    for (size_t i = 0; i < t.users; i++) {
        fr_request_options o;
        fr_request_options_init(&o, sizeof o);
        o.max_tokens = ANSWER;
        o.temperature = t.temperature;
        o.seed = i;
        o.grammar = t.grammar;
        assert_ok(fr_engine_submit(engine, prompt.ids, prompt.count - t.cut - i, &o, &requests[i],
                                   &error));
    }
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    tally all = {0};
    for (size_t i = 0; i < t.users; i++) {
        const fr_result *result = fr_request_result(requests[i]);
        assert_int_equal(result->token_count, ANSWER);
        memcpy(all.tokens[i], result->tokens, sizeof all.tokens[i]);
        all.passes += result->passes;
        all.accepted += result->drafts_accepted;
        fr_request_free(requests[i]);
    }
    fr_tokens_free(&prompt);
    fr_engine_free(engine);
    return all;
}

/* Returns the share of the rows for guesses that gave a token. */
static double run_beside_plain(trial t)
{
    const tally drafted = run(t);
    t.draft = NULL;
    assert_memory_equal(drafted.tokens, run(t).tokens, sizeof drafted.tokens);
    return (double)drafted.accepted / (double)(drafted.passes * (size_t)t.guesses);
}

#define RECITED " photosynthesis makes12345.\n世🙂 unfortunately<call> it"

/* The text stops everywhere: inside the draft model's tokens, and inside characters. Some guesses
 * go to learning which tokens grow, and an answer's last pass has room for fewer. */
static void guesses_are_right_wherever_the_boundaries_fall(void **state)
{
    (void)state;
    for (int32_t guesses = 1; guesses <= 3; guesses += 2) {
        for (size_t cut = 0; cut <= USERS; cut += USERS) {
            trial t = {one, other, guesses, RECITED RECITED, cut, .users = USERS};
            assert_true(run_beside_plain(t) > 0.75);
            t.target = other;
            t.draft = one;
            assert_true(run_beside_plain(t) > 0.75);
        }
    }
}

static void either_tokenizer_may_put_a_space_first(void **state)
{
    (void)state;
    fr_model *spaced = reciter_open((reciter){"a.gguf", " we| rec|ite|12|3", .adds_space = true});
    fr_model *plain = reciter_open((reciter){"b.gguf", .tokens = " w|e| recite|1|23"});
    const char *prompt = "we recite123 we recite123";
    assert_true(run_beside_plain((trial){spaced, plain, 3, prompt, .users = 4}) > 0.9);
    assert_true(run_beside_plain((trial){plain, spaced, 3, prompt, .users = 4}) > 0.9);
    fr_model_close(spaced);
    fr_model_close(plain);
}

/* Any of three words follows any other, so only the noise tells which. One is two tokens for the
 * second model, and no id is the same. */
static const char DICE[] = " red| red| blue| red| green| blue| blue| green| green";
static const char OTHER_DICE[] = " gr|een| gr|een| red| red| blue| red| gr|een| blue| blue";

static void it_shares_the_targets_noise(void **state)
{
    (void)state;
    fr_model *a = reciter_open((reciter){"a.gguf", .tokens = DICE});
    fr_model *b = reciter_open((reciter){"b.gguf", .tokens = OTHER_DICE});
    trial t = {b, a, 1, " red blue red blue red", .users = 4, .temperature = 1};
    assert_true(run_beside_plain(t) > 0.9);

    /* A residual draw's noise is hidden from it, and plain guesses leave that draw as it is. */
    t.verify = "residual";
    const double blind = run_beside_plain(t);
    assert_true(blind > 0.3 && blind < 0.7);
    fr_model_close(a);
    fr_model_close(b);
}

static void it_guesses_within_the_grammar(void **state)
{
    (void)state;
    static const char SOURCE[] = "root ::= (\" blue\" \" green\" \" green\" \" red\")+";
    fr_model *a = reciter_open((reciter){"a.gguf", .tokens = DICE});
    fr_model *b = reciter_open((reciter){"b.gguf", .tokens = OTHER_DICE});
    for (int swapped = 0; swapped < 2; swapped++) {
        trial t = {swapped ? b : a, swapped ? a : b, 3, " blue red", .users = 2};
        fr_error error;
        fr_grammar *grammar = NULL;
        assert_ok(fr_grammar_compile(fr_model_tokenizer(t.target), FR_GRAMMAR_GBNF, SOURCE,
                                     strlen(SOURCE), NULL, &grammar, &error));
        t.grammar = grammar;
        assert_true(run_beside_plain(t) > 0.9);
        fr_grammar_free(grammar);
    }
    fr_model_close(a);
    fr_model_close(b);
}

/* The draft model has many tokens that start with the text's last, and the right one is the rarest.
 * Under the grammar it is the only one that may come. */
static void healing_finds_a_rare_ending(void **state)
{
    (void)state;
    static const char SOURCE[] = "root ::= \"z\" [.-z]*";
    fr_model *letters = reciter_open((reciter){"a.gguf", .tokens = ".|z"});
    fr_model *pairs = reciter_open(
        (reciter){"b.gguf", .tokens = ".a|.b|.c|.d|.e|.f|.g|.h|.i|.j|.k|.l|.m|.n|.o|.p|.q|.r|.z"});
    fr_error error;
    fr_bridge bridge = bridge_between(fr_model_tokenizer(letters), fr_model_tokenizer(pairs));
    fr_grammar *grammar = NULL;
    fr_matcher *matcher = NULL;
    assert_ok(fr_grammar_compile(fr_model_tokenizer(letters), FR_GRAMMAR_GBNF, SOURCE,
                                 strlen(SOURCE), NULL, &grammar, &error));
    assert_ok(fr_matcher_create(grammar, &matcher, &error));
    assert_int_equal(fr_bridge_to_target(&bridge, TINY_EOS), TINY_EOS);
    fr_tokens real = tokenize(letters, ".z");
    fr_tokens read = tokenize(pairs, ".");
    const fr_token right = (fr_token)bridge.draft.index->size - 1;
    const fr_draft_vocabulary whole = {.vocabulary = bridge.draft.index->size};
    for (int constrained = 0; constrained < 2; constrained++) {
        float logits[512] = {0};
        logits[right] = 10;
        logits[right - 2] = constrained ? 20 : 0;
        fr_tree tree;
        fr_tree_start(&tree, real.ids[1], 4);
        fr_tree_constrain(&tree, fr_model_tokenizer(letters), constrained ? matcher : NULL);
        fr_mirror mirror = {0};
        fr_mirror_open(&mirror, &bridge, &(fr_draft_job){.tree = &tree},
                       (fr_history){read.ids, read.count}, 0);
        fr_mirror_heal(&mirror, &whole, &(fr_logits){.values = logits});
        const size_t child = fr_tree_child(&mirror.tree, 0, right);
        assert_true(child > 0 && mirror.tree.nodes[child].chance > 0.99F);
        fr_free(mirror.scratch.ids);
    }
    fr_tokens_free(&real);
    fr_tokens_free(&read);
    fr_matcher_free(matcher);
    fr_grammar_free(grammar);
    fr_bridge_free(&bridge);
    fr_model_close(letters);
    fr_model_close(pairs);
}

static fr_token token_for(const fr_lexicon *lexicon, const char *text)
{
    const fr_token token = fr_lexicon_find(lexicon, (fr_bytes){text, strlen(text)}, (fr_bytes){0});
    assert_int_not_equal(token, FR_NO_TOKEN);
    return token;
}

/* The text ends in a full stop, and the target has one token for that and a new line. */
static void candidates_follow_the_targets_tokens(void **state)
{
    (void)state;
    static const char SOURCE[] = "root ::= [^2]*";
    fr_bridge bridge = bridge_between(fr_model_tokenizer(one), fr_model_tokenizer(other));
    const fr_lexicon *target = &bridge.target;
    const fr_lexicon *draft = &bridge.draft;
    fr_error error;
    fr_grammar *grammar = NULL;
    fr_matcher *matcher = NULL;
    assert_ok(fr_grammar_compile(fr_model_tokenizer(one), FR_GRAMMAR_GBNF, SOURCE, strlen(SOURCE),
                                 NULL, &grammar, &error));
    assert_ok(fr_matcher_create(grammar, &matcher, &error));
    const fr_token stop = token_for(draft, ".");
    const fr_token line = token_for(draft, "\n");
    fr_tree tree;
    fr_tree_start(&tree, token_for(target, "."), 4);
    fr_tree_constrain(&tree, fr_model_tokenizer(one), matcher);
    const fr_draft_job real = {&(fr_draft_request){.temperature = 1}, .tree = &tree};
    fr_mirror mirror = {0};
    fr_mirror_open(&mirror, &bridge, &real, (fr_history){&stop, 1}, 0);
    assert_true(fr_tree_allows(&mirror.tree, 0, token_for(draft, "1")));
    assert_false(fr_tree_allows(&mirror.tree, 0, token_for(draft, "2")));
    assert_false(fr_tree_allows(&mirror.tree, 0, line));

    /* After a guessed full stop, a new line gets the noise that decides between the two tokens. */
    const fr_draft_job own = {real.request, .tree = &mirror.tree, .mirror = &mirror};
    const size_t node = fr_tree_add(&mirror.tree, 0, stop, 1, (fr_estimator){0});
    const float lead = fr_draft_noise(&real, 0, token_for(target, ".\n")) -
                       fr_draft_noise(&real, 0, token_for(target, "."));
    assert_float_equal(fr_mirror_noise(&own, node, line), lead + 0.5772F, 1e-4);
    assert_true(fr_mirror_noise(&own, node, token_for(draft, " makes")) ==
                fr_draft_noise(&real, 1, token_for(target, " ma")));
    fr_free(mirror.scratch.ids);
    fr_matcher_free(matcher);
    fr_grammar_free(grammar);
    fr_bridge_free(&bridge);
}

/* ---- What it reads ---- */

static void assert_reads(const fr_model *draft, const char *prompt, size_t window,
                         const char *expected)
{
    fr_bridge bridge = bridge_between(fr_model_tokenizer(one), fr_model_tokenizer(draft));
    fr_tokens tokens = tokenize(one, prompt);
    fr_transcript t = {0};
    fr_transcript_follow(&t, &bridge, window, (fr_history){tokens.ids, tokens.count}, 0);
    fr_buffer text = {0};
    fr_spell(&bridge.draft, t.tokens.ids, t.tokens.count, &text);
    assert_string_equal(fr_buffer_text(&text), expected);
    fr_buffer_free(&text);
    fr_free(t.tokens.ids);
    fr_tokens_free(&tokens);
    fr_bridge_free(&bridge);
}

static void it_reads_the_conversation_in_its_own_template(void **state)
{
    (void)state;
    assert_reads(other, "<call>user: Hi\n<call>assistant: Yes?\n<call>user: Go\n<call>assistant: I",
                 1024, "<s>Be brief.[user]Hi[assistant]Yes?[user]Go[assistant]I");
    assert_reads(other, "<call>system: No\n<call>tool: 7\n<call>user: Hi\n<call>assistant: ", 1024,
                 "<s>Be brief.[system]No\n<call>tool: 7[user]Hi[assistant]");
    assert_reads(other, "Once upon a time", 1024, "<s>Once upon a time");
}

#define TEN(text) text text text text text text text text text text

static void of_a_long_text_it_reads_the_start_the_turns_start_and_the_end(void **state)
{
    (void)state;
    assert_reads(one, "ABC" TEN("D") "<call>EFG" TEN(TEN("H")) TEN("IJKLM"), 64,
                 "<s>ABC<call>EFGHHHHHH" TEN("IJKLM"));
}

static void an_abridged_text_keeps_both_ends_of_the_turn_and_grows(void **state)
{
    (void)state;
    fr_bridge bridge = bridge_between(fr_model_tokenizer(one), fr_model_tokenizer(one));
    fr_tokens tokens = tokenize(one, "ABC" TEN("D") "<call>" TEN("E") TEN(TEN("H")) TEN("IJKLM"));
    fr_transcript t = {0};
    fr_transcript_abridge(&t, &bridge, 24, (fr_history){tokens.ids, tokens.count - 40});
    assert_true(fr_transcript_follow(&t, &bridge, 64, (fr_history){tokens.ids, tokens.count}, 0));
    fr_buffer text = {0};
    fr_spell(&bridge.draft, t.tokens.ids, t.tokens.count, &text);
    assert_string_equal(fr_buffer_text(&text), "<s>ABC<call>" TEN("E") "HHH" TEN("IJKLM"));
    fr_buffer_free(&text);
    fr_free(t.tokens.ids);
    fr_tokens_free(&tokens);
    fr_bridge_free(&bridge);
}

static void the_window_moves_rarely(void **state)
{
    (void)state;
    enum { WINDOW = 64, LENGTH = 2000 };
    static fr_token tokens[LENGTH];
    tiny_prompt(1, tokens, LENGTH);
    for (int same = 0; same < 2; same++) {
        fr_bridge bridge =
            bridge_between(fr_model_tokenizer(one), fr_model_tokenizer(same ? one : other));
        fr_transcript t = {0};
        size_t moves = 0;
        for (size_t count = 1; count <= LENGTH; count++) {
            const size_t fixed = t.tokens.count ? t.tokens.count - 1 : 0;
            moves += !fr_transcript_follow(&t, &bridge, WINDOW, (fr_history){tokens, count}, fixed);
            assert_in_range(t.tokens.count, FR_MIN(count, WINDOW / 2), WINDOW * 3 / 2);
        }
        assert_in_range(moves, LENGTH / WINDOW, LENGTH / (WINDOW / 4));
        fr_free(t.tokens.ids);
        fr_bridge_free(&bridge);
    }
}

/* Reading must pay before it moves, which is sooner where a character takes three tokens. */
static void it_knows_when_the_window_will_move(void **state)
{
    (void)state;
    enum { WINDOW = 64, PROMPT = 100 };
    fr_bridge bridge = bridge_between(fr_model_tokenizer(one), fr_model_tokenizer(other));
    fr_tokens tokens = tokenize(one, TEN(TEN("世世")));
    fr_transcript t = {0};
    size_t count = PROMPT;
    fr_transcript_follow(&t, &bridge, WINDOW, (fr_history){tokens.ids, count}, 0);
    const size_t expected = count + fr_transcript_lasts(&t, WINDOW);
    while (fr_transcript_follow(&t, &bridge, WINDOW, (fr_history){tokens.ids, ++count}, 0))
        assert_true(count <= expected + 1);
    assert_true(count >= expected);
    fr_free(t.tokens.ids);
    fr_tokens_free(&tokens);
    fr_bridge_free(&bridge);
}

/* ---- Tokenizers with habits of their own ---- */

static fr_tokenizer *open_tokenizer(const char *name, const char *json)
{
    const char *folder = scratch_path(name);
    assert_int_equal(mkdir(folder, 0700), 0);
    char file[64];
    snprintf(file, sizeof file, "%s/tokenizer.json", name);
    scratch_file(file, json, strlen(json));
    fr_error error;
    fr_tokenizer *tokenizer = NULL;
    assert_ok(fr_tokenizer_open(folder, &tokenizer, &error));
    return tokenizer;
}

/* Its pattern splits a blank line before a word, though not at the end of a text. */
static const char LIKE_GPT2[] =
    "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
    " \"decoder\": {\"type\": \"ByteLevel\"}, \"model\": {\"type\": \"BPE\","
    " \"vocab\": {\"A\": 0, \".\": 1, \"Ċ\": 2, \"ĊĊ\": 3}, \"merges\": [\"Ċ Ċ\"]}}";
enum { LETTER, STOP, LINE, LINES };

/* Its token for a new line comes before the one for that byte. */
static const char LIKE_GEMMA[] =
    "{\"decoder\": {\"type\": \"ByteFallback\"}, \"model\": {\"type\": \"BPE\","
    " \"byte_fallback\": true, \"merges\": [[\"\\n\", \"\\n\"]], \"vocab\": {\"\\n\": 0,"
    " \"\\n\\n\": 1, \"<0x0A>\": 2, \"<0x2E>\": 3, \".\": 4, \"A\": 5}}}";
enum { G_LINE, G_LINES, G_STOP = 4, G_LETTER };

static void blank_lines_are_split_as_before_a_word(void **state)
{
    (void)state;
    fr_tokenizer *gpt2 = open_tokenizer("gpt2", LIKE_GPT2);
    fr_tokenizer *gemma = open_tokenizer("gemma", LIKE_GEMMA);
    fr_bridge bridge = bridge_between(gemma, gpt2);
    assert_int_equal(fr_bridge_to_target(&bridge, LINE), G_LINE);
    assert_int_equal(fr_bridge_to_target(&bridge, STOP), G_STOP);
    assert_int_equal(fr_bridge_to_target(&bridge, LINES), G_LINES);

    static const fr_token TEXT[] = {G_LETTER, G_STOP, G_LINES};
    static const fr_token READ[] = {LETTER, STOP, LINE, LINE};
    static fr_mirror mirror;
    fr_tree tree;
    const fr_draft_job job = {.tree = &tree, .terms = &(fr_draft_terms){.most = 4}};
    for (size_t prompt = 1; prompt <= FR_COUNT_OF(TEXT); prompt++) {
        fr_transcript t = {0};
        for (size_t count = prompt; count <= FR_COUNT_OF(TEXT); count++)
            fr_transcript_follow(&t, &bridge, 64, (fr_history){TEXT, count}, 0);
        assert_int_equal(t.tokens.count, FR_COUNT_OF(READ));
        assert_memory_equal(t.tokens.ids, READ, sizeof READ);
        fr_free(t.tokens.ids);
    }
    /* The draft model may still choose the one token, as it would before a digit. */
    fr_tree_start(&tree, G_LINES, 4);
    fr_mirror_open(&mirror, &bridge, &job, (fr_history){READ, FR_COUNT_OF(READ)}, 0);
    assert_int_equal(mirror.ending_count, 1);
    assert_int_equal(mirror.endings[0], LINES);
    fr_bridge_free(&bridge);

    /* A target that splits so gets its second new line, though it has a token for both. */
    bridge = bridge_between(gpt2, gemma);
    static const fr_token ONE_LINE[] = {G_LETTER, G_STOP, G_LINE};
    fr_tree_start(&tree, LINE, 4);
    fr_mirror_open(&mirror, &bridge, &job, (fr_history){ONE_LINE, FR_COUNT_OF(ONE_LINE)}, 2);
    assert_int_equal(fr_tree_add(&mirror.tree, 0, G_LINE, 0.9F, (fr_estimator){0}), 1);
    static const fr_token_growth GROWTH;
    fr_mirror_close(&mirror, (bool[FR_MAX_GUESSES]){true}, &GROWTH, LINES + 1);
    assert_int_equal(tree.count, 2);
    assert_int_equal(tree.nodes[1].token, LINE);
    fr_free(mirror.scratch.ids);
    fr_bridge_free(&bridge);
    fr_tokenizer_close(gpt2);
    fr_tokenizer_close(gemma);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guesses_are_right_wherever_the_boundaries_fall),
        cmocka_unit_test(either_tokenizer_may_put_a_space_first),
        cmocka_unit_test(it_shares_the_targets_noise),
        cmocka_unit_test(it_guesses_within_the_grammar),
        cmocka_unit_test(healing_finds_a_rare_ending),
        cmocka_unit_test(candidates_follow_the_targets_tokens),
        cmocka_unit_test(it_reads_the_conversation_in_its_own_template),
        cmocka_unit_test(of_a_long_text_it_reads_the_start_the_turns_start_and_the_end),
        cmocka_unit_test(an_abridged_text_keeps_both_ends_of_the_turn_and_grows),
        cmocka_unit_test(the_window_moves_rarely),
        cmocka_unit_test(it_knows_when_the_window_will_move),
        cmocka_unit_test(blank_lines_are_split_as_before_a_word),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
