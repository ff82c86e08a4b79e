/* What to use instead of the commands, flags and parameters of Ollama's and llama.cpp's that we
 * lack. These tables are asked only about names that are otherwise unknown. */
#include <fnmatch.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/args/arguments.h"

typedef struct missing {
    const char *patterns; /* separated by spaces; a * stands for any text */
    const char *advice;
    const char *command; /* the only one that it is about, or NULL */
} missing;

#define ADVICE(names, text) .patterns = (names), .advice = (text)

static const missing COMMANDS[] = {
    {ADVICE("create",
            "a GGUF file or a folder runs as it is, with 'forerun run PATH'. Flags such as "
            "-sys and --temp stand for a Modelfile, and 'forerun quantize' converts")},
    {ADVICE("cp", "'forerun serve MODEL --alias NAME' serves a model under another name, and so "
                  "does a link in a folder for --models-dir")},
    {ADVICE("push", "forerun publishes nothing; upload the file with Hugging Face's 'hf upload'")},
    {ADVICE("signin signout login logout",
            "forerun has no accounts; set HF_TOKEN for a gated or private repository")},
    {ADVICE("launch",
            "start 'forerun serve MODEL', and set the agent up as docs/guide/agents.md shows")},
    {ADVICE("chat cli completion generate", "use 'forerun run MODEL [PROMPT]'")},
    {ADVICE("download", "use 'forerun pull'")},
    {ADVICE("remove delete", "use 'forerun rm'")},
    {ADVICE("models", "use 'forerun list'")},
    {ADVICE("embedding embeddings", "use 'forerun embed'")},
    {ADVICE("convert", "use 'forerun quantize', which reads a Hugging Face folder")},
    {ADVICE("imatrix", "'forerun quantize --quant q4_0_gptq' calibrates by itself")},
    {ADVICE("gguf-split", "give the first of a split file's parts as the model")},
    {ADVICE("batched-bench", "use 'forerun bench'")},
};

static const missing FLAGS[] = {
    /* Ollama's */
    {ADVICE("--keepalive",
            "'run' holds its model until it ends; 'forerun serve' takes --keep-alive")},
    {ADVICE("--insecure",
            "certificates are always checked; SSL_CERT_FILE names further authorities, "
            "and HF_ENDPOINT may name a mirror with plain HTTP")},
    {ADVICE("--dimensions --truncate", "vectors come from 'forerun embed'"), .command = "run"},
    {ADVICE("--experimental*", "forerun runs no tools; --tools has the model print its calls")},
    {ADVICE("--modelfile", "forerun has no Modelfiles; see --system, --parameters and --template")},
    {ADVICE("-v --verbose", "--json has every figure"), .command = "info"},

    /* llama.cpp's */
    {ADVICE("--version", "use 'forerun --version'")},
    {ADVICE("-cl --cache-list", "use 'forerun list'")},
    {ADVICE("--completion-bash", "installing forerun sets up completions for bash, zsh and fish")},
    {ADVICE("--list-devices", "'forerun info MODEL --device cuda' shows what a GPU would hold")},
    {ADVICE("-hft --hf-token", "set HF_TOKEN")},
    {ADVICE("-mu --model-url", "give an address at Hugging Face as the model, or download the file "
                               "and give its path")},
    {ADVICE("-dr --docker-repo", "give a GGUF file, owner/repo or a name from 'forerun list'")},
    {ADVICE("--shard --ple", "give the first of a model's files, with the others beside it")},
    {ADVICE("--*-default --fim-*", "there are no presets; name the model as owner/repo")},
    {ADVICE("--mtp --dflash --eagle3",
            "the best drafter is found by itself, and -md names another")},
    {ADVICE("--rope-* --yarn-* --override-kv -gan -gaw --grp-attn-* --attention",
            "a model runs as its files say, so change config.json or the GGUF file's keys")},
    {ADVICE("--control-vector*", "there are no control vectors; --lora applies an adapter")},
    {ADVICE("--rpc",
            "a model runs on one machine; docs/guide/replicas.md shares requests among several")},
    {ADVICE("-e --escape",
            "texts are taken as they are; for a newline, write $'\\n' in the shell")},
    {ADVICE("-i --interactive -if --interactive-first",
            "'forerun run MODEL' chats when it has a terminal and no prompt")},
    {ADVICE("-mli --multiline-input", "in a chat, put \"\"\" before and after the lines")},
    {ADVICE("-sysf --system-prompt-file", "use -sys \"$(cat FILE)\"")},
    {ADVICE("--in-prefix* --in-suffix", "--chat-template says what surrounds a message")},
    {ADVICE("--prompt-cache*", "use --prefix-cache DIR")},
    {ADVICE("--in-file -bf --binary-file", "use -f FILE")},
    {ADVICE("--verbose-prompt --display-prompt", "'forerun template' prints a prompt")},
    {ADVICE("-co --color", "NO_COLOR turns dimming off, and --show-drafts colours the guesses")},
    {ADVICE("--show-timings --no-show-timings -ptc --print-token-count",
            "figures always go to standard error, and -v adds more")},
    {ADVICE("--server-base", "'run' opens the model itself; a server has a chat page")},
    {ADVICE("--audio --video --video-* --tts-*", "forerun has no audio or video, so leave it out")},
    {ADVICE("--image", "only 'run' takes a file; a server gets images in its requests")},
    {ADVICE("--media-*", "the server opens no file that a request names; send images as base64")},
    {ADVICE("-mmu --mmproj-url", "download the file, and name it with --mmproj")},
    {ADVICE("--image-* --mtmd-* -mmdev --mmproj-device",
            "images are encoded on the CPU, and --image-max-tokens bounds their size")},
    {ADVICE("--embedding --embeddings --rerank --reranking",
            "a model that embeds or reranks needs no flag, and --pooling makes any other do so")},
    {ADVICE("--embd-* --cls-separator", "see 'forerun embed --help'")},
    {ADVICE("--spm-infill", "/infill puts the prefix first, which models are trained for too")},
    {ADVICE("--models-preset",
            "the flags of 'serve' hold for every model; start a second server for others")},
    {ADVICE("--models-memory-margin", "--memory-mib gives the budget that all models share")},
    {ADVICE("--reasoning-budget-message", "--reasoning-budget ends reasoning without a message")},
    {ADVICE("--reasoning-preserve --no-reasoning-preserve",
            "give the template's own variable with --chat-template-kwargs")},
    {ADVICE("--skip-chat-parsing", "--reasoning-format none leaves reasoning in the answer")},
    {ADVICE("--no-prefill-assistant", "a request may set add_generation_prompt")},
    {ADVICE("--api-prefix --path --reuse-port --connect --connect-code --cors-credentials",
            "put a proxy in front for that")},
    {ADVICE("-ag --agent --tools --tools-runtime --allow-unauthenticated-tools --mcp-* "
            "--ui-mcp-* --webui-mcp-*",
            "the server runs no tools; clients send theirs in each request"),
     .command = "serve"},
    {ADVICE("--ui-config* --webui-config*", "the page keeps its settings in the browser")},
    {ADVICE("--log-prompts-dir",
            "prompts are never logged; -v logs each request without its text")},
    {ADVICE("--spec-synth-*", "'forerun bench' times passes of several rows")},
    {ADVICE("--kl-divergence --kl-divergence-base --save-all-logits",
            "'forerun perplexity' takes the other model itself, with --kl-base")},
    {ADVICE("--ids --stdin --no-bos", "ids are printed with no BOS, for standard input too"),
     .command = "tokenize"},
};

static const missing PARAMETERS[] = {
    {ADVICE("num_gpu main_gpu", "start with --device cuda and -ngl N")},
    {ADVICE("num_batch", "start with -ub N")},
    {ADVICE("num_keep", "a full context loses whole messages, and never the system's")},
    {ADVICE("use_mmap use_mlock low_vram", "start with --memory-mib N to bound the memory")},
    {ADVICE("draft_num_predict", "the number of guesses is measured, and --draft-max bounds it")},
};

static const char *look_up(const missing *table, size_t count, const char *command_name,
                           const char *name)
{
    for (const missing *row = table; row < table + count; row++) {
        if (row->command && strcmp(row->command, command_name) != 0) continue;
        const char *patterns = row->patterns;
        for (size_t size; (size = next_name(&patterns)) > 0; patterns += size) {
            char pattern[LONGEST_NAME];
            snprintf(pattern, sizeof pattern, "%.*s", (int)size, patterns);
            if (fnmatch(pattern, name, 0) == 0) return row->advice;
        }
    }
    return NULL;
}

const char *advice_on_command(const char *name)
{
    return look_up(COMMANDS, FR_COUNT_OF(COMMANDS), "", name);
}

const char *advice_on_flag(const command *c, const char *name)
{
    return look_up(FLAGS, FR_COUNT_OF(FLAGS), c->name, name);
}

const char *advice_on_parameter(const char *name)
{
    return look_up(PARAMETERS, FR_COUNT_OF(PARAMETERS), "", name);
}
