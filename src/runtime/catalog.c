#include "runtime/catalog.h"

#include "base/alloc.h"

static const fr_published_pair PAIRS[] = {
    {"gemma-4-E2B-it", 1536, "google/gemma-4-E2B-it-assistant"},
    {"gemma-4-E4B-it", 2560, "google/gemma-4-E4B-it-assistant"},
    {"gemma-4-12B-it", 3840, "google/gemma-4-12B-it-assistant"},
    {"gemma-4-26B-A4B-it", 2816, "google/gemma-4-26B-A4B-it-assistant"},
    {"gemma-4-31B-it", 5376, "google/gemma-4-31B-it-assistant"},
    {"gpt-oss-20b", 2880, "z-lab/gpt-oss-20b-DFlash"},
    {"gpt-oss-120b", 2880, "z-lab/gpt-oss-120b-DFlash"},
    {"Llama-3.1-8B-Instruct", 4096, "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat"},
    {"MiniCPM5-2B", 2048, "openbmb/MiniCPM5-2B-DSpark-GGUF"},
    {"Qwen3-4B", 2560, "deepseek-ai/dspark_qwen3_4b_block7"},
    {"Qwen3-8B", 4096, "deepseek-ai/dspark_qwen3_8b_block7"},
    {"Qwen3-14B", 5120, "deepseek-ai/dspark_qwen3_14b_block7"},
    {"Qwen3-Coder-30B-A3B-Instruct", 2048, "z-lab/Qwen3-Coder-30B-A3B-DFlash"},
    {"Qwen3.5-4B", 2560, "z-lab/Qwen3.5-4B-DFlash"},
    {"Qwen3.5-9B", 4096, "z-lab/Qwen3.5-9B-DFlash"},
    {"Qwen3.5-27B", 5120, "z-lab/Qwen3.5-27B-DFlash"},
    {"Qwen3.5-35B-A3B", 2048, "z-lab/Qwen3.5-35B-A3B-DFlash"},
    {"Qwen3.6-27B", 5120, "z-lab/Qwen3.6-27B-DFlash"},
    {"Qwen3.6-35B-A3B", 2048, "z-lab/Qwen3.6-35B-A3B-DFlash"},
    {"Qwen3.8-27B", 5120, "z-lab/Qwen3.8-27B-DFlash2"},
    {0},
};

/* GGUF files that need no token, and no quantising as they load. */
static const fr_sibling SIBLINGS[] = {
    {"gemma3", 262144, "ggml-org/gemma-3-270m-it-GGUF:Q8_0", {268e6, 285e6, 18}},
    {"llama", 128256, "bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M", {1236e6, 800e6, 16}},
    {"qwen2", 151936, "Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q8_0", {494e6, 525e6, 24}},
    {"qwen3", 151936, "Qwen/Qwen3-0.6B-GGUF:Q8_0", {596e6, 633e6, 28}},
    {0},
};

static fr_hub_file GENERAL_FILES[] = {
    {"config.json", "36293b6099200eb8aeb55ae2c01bca2ba46d80d0", 861},
    {"generation_config.json", "da6c4d71a43aa7e6f785bdbb28ea5025438a73fa", 132},
    {"special_tokens_map.json", "44719d2e365acac0637fd25a3acf46494ca45940", 655},
    {"tokenizer.json", "f922b1797f0c88e71addc8393787831f2477a4bd", 2104556},
    {"tokenizer_config.json", "8c7b22013909450429303ed10be4398bd63f5457", 3764},
    {"model.safetensors", "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
     269060552},
};

static const fr_catalog CATALOG = {
    .pairs = PAIRS,
    .siblings = SIBLINGS,
    .general.repo = "HuggingFaceTB/SmolLM2-135M-Instruct",
    .general.pin = {"12fd25f77366fa6b3b4b768ec3050bf629380bac", GENERAL_FILES,
                    .count = FR_COUNT_OF(GENERAL_FILES)},
    .general.recipe = "q4_0_gptq",
    .general.version = 1,
    .general.size = {135e6, 90e6, 30},
    .general.memory = 176 << 20,
};

const fr_catalog *fr_catalog_get(void)
{
    return &CATALOG;
}
