/* same_answer.h - a fixed set of jobs, their answers under plain decoding (one row, one thread, no
 * guesses), and ways to run them again that compare every bit.
 *
 * A program that uses it links with --wrap=fr_now_ms and --wrap=fr_runner_pass. */
#pragma once

#include "draft/drafter.h"
#include "support/oracle.h"

typedef enum flavour { NONE, PENALTIES, MIROSTAT_1, MIROSTAT_2, ADAPTIVE, GRAMMAR, LAZY } flavour;

typedef struct job {
    size_t prompt_size;
    int32_t answer_size;
    float temperature;
    int32_t top_k;
    flavour flavour;
} job;

enum {
    JOB_COUNT = 13,
    FIRST_GRAMMAR_JOB = JOB_COUNT - 3,
    LORA_MIXES = 5, /* of two adapters, which the jobs take in turn; the first has neither */
    LONGEST = 256,
    TOP = 3,
};

extern const job JOBS[JOB_COUNT];

/* ---- Plain decoding ---- */

typedef struct answers {
    fr_model *model;
    bool adapted;
    fr_lora *loras[2];                   /* if so; otherwise NULL */
    fr_token tokens[JOB_COUNT][LONGEST]; /* prompt, then answer */
    float logprobs[JOB_COUNT][LONGEST];
    fr_logprob tops[JOB_COUNT][LONGEST * TOP];
    oracle_text texts[JOB_COUNT];
} answers;

/* The tiny Llama's, by KV type. The two functions are a group's set-up and tear-down. */
extern answers plain[2];
int decode_plain_answers(void **state);
int free_plain_answers(void **state);

/* Opens a tiny model, with adapters if `made` asks for them. */
void open_model(answers *made, const char *family, const char *tier, const char *kv_type);
void close_model(const answers *made);

/* Opens it and answers the first `jobs`. */
void decode_plainly(answers *made, const char *family, const char *kv_type, size_t jobs);

/* The places in a job's answer, its ends apart, where its grammar allows only one token. */
size_t forced_tokens(const answers *made, size_t index);

/* ---- Running them again ---- */

fr_engine_options plain_options(void);

/* Unused KV holds NaN, so that reading any of it shows. */
fr_engine *start_engine(const fr_model *model, const fr_engine_options *options);
oracle *add_oracle(fr_engine *engine, const answers *expected, oracle_mode mode, uint64_t seed);

fr_request *submit_job(fr_engine *engine, const answers *expected, size_t index, flavour f);
void run_until_idle(fr_engine *engine);
void finish_job(fr_request *request);

typedef struct outcome {
    size_t tokens;
    size_t drafted;
    size_t accepted;
    fr_drafter_count drafters[FR_MAX_DRAFTERS];
    size_t cached;
    size_t most_at_once;
} outcome;

fr_drafter_count guesses_of(outcome total, const char *drafter);

/* Runs `count` jobs from `first` on, a new one joining every `gap` steps, and compares. */
outcome run_jobs(fr_engine *engine, const answers *expected, size_t first, size_t count,
                 size_t gap);

/* The same for another owner, all at once. */
outcome run_as(uint64_t whose, fr_engine *engine, const answers *expected, size_t first,
               size_t count);

/* All of the tiny Llama's jobs, on an engine of their own. */
outcome run_all(const fr_engine_options *options);
outcome run_all_on_the_simulated_clock(fr_engine_options options);
