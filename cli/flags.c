#include "flags.h"

#include "arguments.h"
#include "base/alloc.h"

#define AT(field) offsetof(arguments, field)

const flag FLAGS[] = {
    {FLAGS_MODEL, "-m --model | -hf -hfr --hf-repo", TEXT, AT(model), "MODEL",
     "a GGUF file, a Hugging Face folder, or owner/repo[:quant]", 0},
    {FLAGS_MODEL, "--offline", SWITCH, AT(offline), NULL, "never use the network", 0},

    {FLAGS_PROMPT, "-p --prompt", TEXT, AT(prompt), "TEXT", "the prompt", 0},
    {FLAGS_FILE, "-f --file", TEXT, AT(file), "FILE", "read this instead of standard input", 0},

    {FLAGS_ANSWER, "--raw | -no-cnv --no-conversation", SWITCH, AT(raw), NULL,
     "continue the prompt as it is, without the chat template", 0},
    {FLAGS_ANSWER, "-sys --system-prompt | --system", TEXT, AT(system_prompt), "TEXT",
     "the system message", 0},
    {FLAGS_ANSWER, "-n --n-predict | --predict", INTEGER, AT(answer.max_tokens), "N",
     "most tokens in an answer (default -1: no limit)", -2},
    {FLAGS_ANSWER, "--stop | -r --reverse-prompt", TEXTS, AT(stops), "TEXT",
     "end the answer before this text; may be repeated", 0},
    {FLAGS_ANSWER, "--ignore-eos", SWITCH, AT(answer.ignore_eos), NULL, "never choose an end token",
     0},
    {FLAGS_ANSWER, "-s --seed", TEXT, AT(seed), "S",
     "the same seed gives the same answer (default -1: random)", 0},
    {FLAGS_ANSWER, "--temp | --temperature", REAL, AT(answer.temperature), "T",
     "temperature; 0 is greedy (default 0.8)", 0},
    {FLAGS_ANSWER, "--top-k", INTEGER, AT(answer.top_k), "N",
     "keep the N likeliest tokens; 0 is off (default 40)", -1},
    {FLAGS_ANSWER, "--top-p", REAL, AT(answer.top_p), "P",
     "keep the likeliest tokens that add up to P; 1 is off (default 0.95)", 0},
    {FLAGS_ANSWER, "--min-p", REAL, AT(answer.min_p), "P",
     "drop tokens under P times the likeliest; 0 is off (default 0.05)", 0},

    {FLAGS_TEMPLATE, "--chat-template-file", TEXT, AT(template_file), "FILE",
     "a Jinja template to use instead of the model's", 0},
    {FLAGS_TOKEN_NAMES, "--bos-token", TEXT, AT(chat.bos_token), "TEXT", "the template's bos_token",
     0},
    {FLAGS_TOKEN_NAMES, "--eos-token", TEXT, AT(chat.eos_token), "TEXT", "the template's eos_token",
     0},

    {FLAGS_QUANTIZE, "-o --output", TEXT, AT(output), "FILE", "the GGUF file to write", 0},
    {FLAGS_PERPLEXITY, "--kl-base", TEXT, AT(kl_base), "MODEL",
     "also measure the divergence from this model, which is not quantised", 0},
    {FLAGS_PERPLEXITY, "--chunks", INTEGER, AT(chunks), "N",
     "most chunks to score (default -1: all)", -1},

    {FLAGS_BENCH, "--rows", TEXT, AT(rows), "LIST",
     "sizes of the passes to time (default 1,2,4,8,16)", 0},
    {FLAGS_BENCH, "--prefill", INTEGER, AT(prefill), "N",
     "tokens of prompt to time; 0 skips it (default 512)", 0},
    {FLAGS_BENCH, "--depth | -d --n-depth", INTEGER, AT(depth), "N",
     "tokens in the context first (default 0)", 0},
    {FLAGS_BENCH, "--repeats | -r --repetitions", INTEGER, AT(repeats), "N",
     "times to run each pass; the median counts (default 15)", 1},

    {FLAGS_LOADING | FLAGS_QUANTIZE, "--quant", TEXT, AT(loading.quant), "TYPE",
     "quantise float weights: q4_0, q4_k_m, q5_k_m, q6_k or q8_0", 0},
    {FLAGS_LOADING | FLAGS_QUANTIZE, "-t --threads", INTEGER, AT(loading.threads), "N",
     "threads (default: the usable physical cores)", -1},
    {FLAGS_LOADING, "--cpu-tier", TEXT, AT(loading.cpu_tier), "TIER",
     "portable, avx2, avx512 or neon (default: the fastest)", 0},
    {FLAGS_LOADING, "--device | -dev", TEXT, AT(device), "NAME", "the back end: cpu", 0},
    {FLAGS_LOADING, "--memory-mib", INTEGER, AT(memory_mib), "N",
     "the budget for weights, KV and drafters (default: 90% of what is free)", 1},
    {FLAGS_ENGINE, "-c --ctx-size", INTEGER, AT(engine.context), "N",
     "context in tokens (default: the model's, or what fits)", 0},
    {FLAGS_ENGINE, "-ctk --cache-type-k", TEXT, AT(key_type), "TYPE",
     "the KV cache's type: f16 (default) or q8_0", 0},
    {FLAGS_ENGINE, "-ctv --cache-type-v", TEXT, AT(value_type), "TYPE",
     "the same: keys and values share one type", 0},
    {FLAGS_ENGINE, "-ub --ubatch-size", INTEGER, AT(engine.chunk), "N",
     "most prompt tokens in a pass (default 128)", 1},
    {FLAGS_ENGINE, "--spec | --spec-type", TEXT, AT(engine.spec), "LIST",
     "drafters: auto (default), none or ngram", 0},
    {FLAGS_ENGINE, "--draft-min | --draft-n-min --spec-draft-n-min", INTEGER, AT(engine.draft_min),
     "N", "fewest guesses in a pass, as far as there are any (default 0)", 0},
    {FLAGS_ENGINE, "--draft-max | --draft --draft-n --spec-draft-n-max", INTEGER,
     AT(engine.draft_max), "N", "most guesses in a pass (default and limit 63)", 0},
    {FLAGS_ENGINE, "--spec-verify", TEXT, AT(verifier), "NAME", "the verifier: exact", 0},

    {FLAGS_JSON, "--json", SWITCH, AT(json), NULL, "print one JSON object", 0},
    {~0U, "-h --help", SWITCH, AT(help), NULL, "show this help", 0},

    {.group = FLAGS_LOADING,
     .kind = IGNORED,
     .names = "--mlock --mmap --no-mmap --jinja --no-warmup -cb --cont-batching -nkvo "
              "--no-kv-offload --no-display-prompt --simple-io -st --single-turn -cnv "
              "--conversation --spec-default --no-repack"},
    {.group = FLAGS_LOADING,
     .kind = IGNORED_WITH_VALUE,
     .names = "-ngl --gpu-layers --n-gpu-layers -b --batch-size -tb --threads-batch -sm "
              "--split-mode -mg --main-gpu -ts --tensor-split --numa --poll --prio --load-mode -ot "
              "--override-tensor"},
    {.group = FLAGS_LOADING, .kind = IGNORED_WITH_ON_OFF, .names = "-fa --flash-attn -fit --fit"},
};

const size_t FLAG_COUNT = FR_COUNT_OF(FLAGS);
