#include <signal.h>

#include "base/alloc.h"
#include "commands.h"
#include "open.h"
#include "report.h"

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

/* Stopping through the progress function lets the library remove its unfinished file. */
static void catch_signals(void)
{
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < FR_COUNT_OF(SIGNALS); i++) {
        struct sigaction old;
        sigaction(SIGNALS[i], &action, &old);
        if (SIGNALS[i] == SIGHUP && old.sa_handler == SIG_IGN) sigaction(SIGHUP, &old, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails like any other */
}

static bool keep_going(void *user, const char *what, uint64_t done, uint64_t total)
{
    return !stop_signal && show_progress(user, what, done, total);
}

static fr_status quantize(const arguments *given, int *exit_status, fr_error *error)
{
    if (!given->loading.quant) {
        return fr_fail(
            error, FR_ERR_ARGUMENT,
            "which type? Give --quant q4_0, q4_k_m, q5_k_m, q6_k, q8_0, f16, bf16 or f32");
    }
    if (!given->output) return fr_fail(error, FR_ERR_ARGUMENT, "where to? Give -o a file to write");
    fr_text path;
    FR_TRY(find_model(given, given->model, false, &path, error));

    fr_quantize_options options;
    fr_quantize_options_init(&options, sizeof options);
    options.threads = FR_MAX(0, given->loading.threads);
    options.progress = keep_going;
    catch_signals();
    const fr_status status =
        fr_quantize(path.data, given->loading.quant, given->output, &options, error);
    clear_progress();
    fr_text_free(&path);
    if (status != FR_ERR_CANCELLED) return status;
    note("interrupted; %s was not written", given->output);
    *exit_status = 128 + stop_signal;
    return FR_OK;
}

const command QUANTIZE_COMMAND = {
    .name = "quantize",
    .usage = "-m MODEL --quant TYPE -o FILE",
    .summary = "Write a model as a GGUF file of another type, which llama.cpp also loads",
    .flags = FLAGS_MODEL | FLAGS_QUANTIZE,
    .run = quantize,
};
