#include "support/micro_model.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/utf8.h"
#include "support/quoted.h"
#include "support/testing.h"
#include "support/tiny_model.h"
#include "tokenizer/alphabet.h"

enum { WIDTH = 32, KEYS = 16, HIDDEN = 64, EXPERTS = 8, RANK = 2, EXPERT_CACHE_BYTES = 160 << 10 };

static const char *const NAMES[] = {"dense", "mixture", "mtp"};

static const char *path_in(const char *folder, const char *name)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return scratch_path(path);
}

/* Frees the buffer. */
static void save(const char *folder, const char *name, fr_buffer *bytes)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    mkdir(scratch_path(folder), 0700);
    assert_false(bytes->failed);
    scratch_file(path, bytes->data, bytes->size);
    fr_buffer_free(bytes);
}

static void save_json(const char *folder, const char *name, const char *text)
{
    fr_buffer json = {0};
    put_json(&json, text);
    save(folder, name, &json);
}

typedef struct tensors {
    fr_buffer header;
    fr_buffer index;
    fr_buffer data;
    uint64_t seed;
} tensors;

/* With no inputs it is a norm. */
static void add_named(tensors *t, const char *stem, const char *name, const char *ending,
                      int outputs, int inputs)
{
    const size_t start = t->data.size;
    for (int i = 0; i < outputs * (inputs ? inputs : 1); i++) {
        const float weight = inputs ? random_signed(&t->seed) / 2 : 1;
        fr_buffer_append(&t->data, &weight, sizeof weight);
    }
    const char *gap = start ? "," : "";
    fr_buffer_printf(&t->header, "%s\"%s%s%s\":{\"dtype\":\"F32\",\"shape\":[%d", gap, stem, name,
                     ending, outputs);
    if (inputs) fr_buffer_printf(&t->header, ",%d", inputs);
    fr_buffer_printf(&t->header, "],\"data_offsets\":[%zu,%zu]}", start, t->data.size);
    fr_buffer_printf(&t->index, "%s\"%s%s%s\":\"shard.safetensors\"", gap, stem, name, ending);
}

static void add(tensors *t, const char *stem, const char *name, int outputs, int inputs)
{
    add_named(t, stem, name, ".weight", outputs, inputs);
}

static void add_integers(tensors *t, const char *name, const int32_t *values, size_t count)
{
    fr_buffer_printf(&t->header,
                     ",\"%s\":{\"dtype\":\"I32\",\"shape\":[%zu],\"data_offsets\":[%zu,%zu]}", name,
                     count, t->data.size, t->data.size + count * sizeof *values);
    fr_buffer_append(&t->data, values, count * sizeof *values);
}

static void save_tensors(const char *folder, const char *name, tensors *t)
{
    fr_buffer file = {0};
    const uint64_t header_size = (t->header.size + 2 + 7) / 8 * 8;
    fr_buffer_append(&file, &header_size, sizeof header_size);
    fr_buffer_printf(&file, "{%-*s}", (int)header_size - 2, t->header.data);
    fr_buffer_append(&file, t->data.data, t->data.size);
    save(folder, name, &file);
    fr_buffer_free(&t->header);
    fr_buffer_free(&t->index);
    fr_buffer_free(&t->data);
}

static void add_experts(tensors *t, const char *layer)
{
    add(t, layer, "block_sparse_moe.gate", EXPERTS, WIDTH);
    for (int i = 0; i < EXPERTS; i++) {
        char expert[64];
        snprintf(expert, sizeof expert, "%sblock_sparse_moe.experts.%d.", layer, i);
        add(t, expert, "w1", HIDDEN, WIDTH);
        add(t, expert, "w3", HIDDEN, WIDTH);
        add(t, expert, "w2", WIDTH, HIDDEN);
    }
}

static void add_attention(tensors *t, const char *layer, int inputs)
{
    add(t, layer, "input_layernorm", WIDTH, 0);
    add(t, layer, "self_attn.q_proj", WIDTH, inputs);
    add(t, layer, "self_attn.k_proj", KEYS, inputs);
    add(t, layer, "self_attn.v_proj", KEYS, inputs);
    add(t, layer, "self_attn.o_proj", WIDTH, WIDTH);
    add(t, layer, "post_attention_layernorm", WIDTH, 0);
}

static void add_dense_layer(tensors *t, const char *layer, int inputs)
{
    add_attention(t, layer, inputs);
    add(t, layer, "mlp.gate_proj", HIDDEN, WIDTH);
    add(t, layer, "mlp.up_proj", HIDDEN, WIDTH);
    add(t, layer, "mlp.down_proj", WIDTH, HIDDEN);
}

static void add_mtp(tensors *t)
{
    add_dense_layer(t, "mtp.layers.0.", WIDTH);
    add(t, "mtp.", "fc", WIDTH, 2 * WIDTH);
    add(t, "mtp.", "pre_fc_norm_embedding", WIDTH, 0);
    add(t, "mtp.", "pre_fc_norm_hidden", WIDTH, 0);
}

static void write_weights(micro_kind kind)
{
    static const char LAYER[] = "model.layers.0.";
    tensors t = {.seed = kind};
    add(&t, "model.", "embed_tokens", MICRO_VOCABULARY, WIDTH);
    add(&t, "model.", "norm", WIDTH, 0);
    add(&t, "", "lm_head", MICRO_VOCABULARY, WIDTH);
    if (kind == MICRO_WITH_MTP) add_mtp(&t);
    if (kind != MICRO_MIXTURE) {
        add_dense_layer(&t, LAYER, WIDTH);
        save_tensors(NAMES[kind], "model.safetensors", &t);
        return;
    }
    add_attention(&t, LAYER, WIDTH);
    add_experts(&t, LAYER);
    fr_buffer index = {0};
    fr_buffer_printf(&index, "{\"weight_map\":{%s}}", t.index.data);
    save(NAMES[kind], "model.safetensors.index.json", &index);
    save_tensors(NAMES[kind], "shard.safetensors", &t);
}

static void write_tokenizer(const char *folder)
{
    fr_buffer json = {0};
    put_json(&json,
             "{'normalizer':{'type':'NFC'},'decoder':{'type':'ByteLevel'},"
             "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false,'use_regex':true},"
             "'added_tokens':[{'id':261,'content':'<think>','special':false,'normalized':true},"
             "{'id':262,'content':'<|user|>','special':true,'normalized':false},"
             "{'id':263,'content':'<|end|>','special':true,'normalized':false}],"
             "'model':{'type':'BPE','merges':['t h','th e','Ġ the','a b','o k'],"
             "'vocab':{'th':256,'the':257,'Ġthe':258,'ab':259,'ok':260");
    for (int byte = 0; byte < 256; byte++) {
        fr_buffer_puts(&json, byte == '"' || byte == '\\' ? ",\"\\" : ",\"");
        fr_utf8_append(&json, fr_alphabet_character((uint8_t)byte));
        fr_buffer_printf(&json, "\":%d", byte);
    }
    fr_buffer_puts(&json, "}}}");
    save(folder, "tokenizer.json", &json);
    save_json(folder, "tokenizer_config.json", "{'eos_token':'<|end|>'}");
    save_json(folder, "chat_template.jinja",
              "{% for m in messages %}<|user|>{{ m.content }}<|end|>{% endfor %}");
}

static void write_config(const char *folder, const char *own)
{
    char config[512];
    snprintf(config, sizeof config,
             "{%s,'num_hidden_layers':1,'hidden_size':%d,'intermediate_size':%d,"
             "'num_attention_heads':2,'num_key_value_heads':1,'vocab_size':%d,'rope_theta':1e4,"
             "'max_position_embeddings':256,'rms_norm_eps':1e-6,'tie_word_embeddings':false}",
             own, WIDTH, HIDDEN, MICRO_VOCABULARY);
    save_json(folder, "config.json", config);
}

const char *micro_folder(micro_kind kind)
{
    static const char *paths[MICRO_KINDS];
    if (paths[kind]) return paths[kind];
    write_config(NAMES[kind],
                 kind == MICRO_MIXTURE
                     ? "'model_type':'mixtral','num_local_experts':8,'num_experts_per_tok':2"
                     : "'model_type':'llama'");
    write_tokenizer(NAMES[kind]);
    write_weights(kind);
    return paths[kind] = scratch_path(NAMES[kind]);
}

static void add_biased(tensors *t, const char *stem, const char *name, int outputs, int inputs)
{
    add(t, stem, name, outputs, inputs);
    add_named(t, stem, name, ".bias", outputs, 0);
}

static void write_encoder(const char *folder, bool reranks)
{
    static const char LAYER[] = "encoder.layer.0.";
    tensors t = {.seed = 13};
    add(&t, "embeddings.", "word_embeddings", MICRO_VOCABULARY, WIDTH);
    add(&t, "embeddings.", "position_embeddings", 256, WIDTH);
    add(&t, "embeddings.", "token_type_embeddings", 2, WIDTH);
    add_biased(&t, "embeddings.", "LayerNorm", WIDTH, 0);
    add_biased(&t, LAYER, "attention.self.query", WIDTH, WIDTH);
    add_biased(&t, LAYER, "attention.self.key", WIDTH, WIDTH);
    add_biased(&t, LAYER, "attention.self.value", WIDTH, WIDTH);
    add_biased(&t, LAYER, "attention.output.dense", WIDTH, WIDTH);
    add_biased(&t, LAYER, "attention.output.LayerNorm", WIDTH, 0);
    add_biased(&t, LAYER, "intermediate.dense", HIDDEN, WIDTH);
    add_biased(&t, LAYER, "output.dense", WIDTH, HIDDEN);
    add_biased(&t, LAYER, "output.LayerNorm", WIDTH, 0);
    add_biased(&t, "", "pooler.dense", WIDTH, WIDTH);
    if (reranks) add_biased(&t, "", "classifier", 1, WIDTH);
    save_tensors(folder, "model.safetensors", &t);
    fr_buffer config = {0};
    fr_buffer_printf(&config,
                     "{'model_type':'bert','architectures':['Bert%s'],'num_hidden_layers':1,"
                     "'hidden_size':%d,'intermediate_size':%d,'num_attention_heads':2,"
                     "'max_position_embeddings':256,'vocab_size':%d}",
                     reranks ? "ForSequenceClassification" : "Model", WIDTH, HIDDEN,
                     MICRO_VOCABULARY);
    save_json(folder, "config.json", config.data);
    fr_buffer_free(&config);
}

static void write_modules(const char *folder)
{
    save_json(folder, "modules.json",
              "[{'type':'Transformer'},{'type':'Pooling','path':'1'},{'type':'Dense','path':'2'}]");
    save_json(folder, "config_sentence_transformers.json",
              "{'prompts':{'query':'a '},'default_prompt_name':'query'}");
    char module[64];
    snprintf(module, sizeof module, "%s/1", folder);
    save_json(module, "config.json", "{'pooling_mode':'cls','include_prompt':false}");
    snprintf(module, sizeof module, "%s/2", folder);
    save_json(module, "config.json", "{}");
    tensors t = {.seed = 14};
    add_biased(&t, "", "linear", KEYS, WIDTH);
    save_tensors(module, "model.safetensors", &t);
}

const char *micro_encoder(bool reranks)
{
    static const char WORDPIECE[] =
        "{'model':{'type':'WordPiece','unk_token':'?','vocab':{'?':0,'[':1,']':2,'a':3,'##b':4}},"
        "'normalizer':{'type':'BertNormalizer'},'pre_tokenizer':{'type':'BertPreTokenizer'},"
        "'post_processor':{'type':'BertProcessing','cls':['[',1],'sep':[']',2]}}";
    static const char UNIGRAM[] = /* whose charsmap turns b into a */
        "{'model':{'type':'Unigram','unk_id':0,'vocab':[['?',0],['[',0],[']',0],['a',-1],['_',-2]]}"
        ","
        "'normalizer':{'type':'Precompiled','precompiled_charsmap':'EAAAAACAAQAAAAAAYgUAAAAAAIBhAA="
        "='},"
        "'pre_tokenizer':{'type':'Metaspace','replacement':'_'},"
        "'post_processor':{'type':'RobertaProcessing','cls':['[',1],'sep':[']',2]}}";
    static const char *paths[2];
    const char *name = reranks ? "reranker" : "encoder";
    if (paths[reranks]) return paths[reranks];
    write_encoder(name, reranks);
    save_json(name, "tokenizer.json", reranks ? UNIGRAM : WORDPIECE);
    if (!reranks) write_modules(name);
    return paths[reranks] = scratch_path(name);
}

const char *micro_eagle(void)
{
    enum { DRAFTED = 128 };
    static const char *path;
    if (path) return path;
    tensors t = {.seed = 9};
    add_dense_layer(&t, "midlayer.", 2 * WIDTH);
    add(&t, "midlayer.", "hidden_norm", WIDTH, 0);
    add(&t, "", "fc", WIDTH, 3 * WIDTH);
    add(&t, "", "norm", WIDTH, 0);
    add(&t, "", "lm_head", DRAFTED, WIDTH);
    const int32_t distances[DRAFTED] = {0};
    add_integers(&t, "d2t", distances, DRAFTED);
    save_tensors("eagle", "model.safetensors", &t);
    write_config("eagle", "'model_type':'llama','eagle_aux_hidden_state_layer_ids':[0,0,1]");
    return path = scratch_path("eagle");
}

static void add_assistant_layer(tensors *t, const char *layer, int head_size)
{
    add(t, layer, "input_layernorm", WIDTH, 0);
    add(t, layer, "self_attn.q_proj", 2 * head_size, WIDTH);
    add(t, layer, "self_attn.q_norm", head_size, 0);
    add(t, layer, "self_attn.o_proj", WIDTH, 2 * head_size);
    add(t, layer, "post_attention_layernorm", WIDTH, 0);
    add(t, layer, "pre_feedforward_layernorm", WIDTH, 0);
    add(t, layer, "mlp.gate_proj", HIDDEN, WIDTH);
    add(t, layer, "mlp.up_proj", HIDDEN, WIDTH);
    add(t, layer, "mlp.down_proj", WIDTH, HIDDEN);
    add(t, layer, "post_feedforward_layernorm", WIDTH, 0);
}

const char *micro_assistant(void)
{
    enum { TARGET_WIDTH = 64, CENTROIDS = 7 };
    static const char *path;
    if (path) return path;
    tensors t = {.seed = 11};
    add(&t, "model.", "embed_tokens", TINY_VOCABULARY, WIDTH);
    add_assistant_layer(&t, "model.layers.0.", 32);
    add_assistant_layer(&t, "model.layers.1.", 64);
    add(&t, "model.", "norm", WIDTH, 0);
    add(&t, "", "pre_projection", WIDTH, 2 * TARGET_WIDTH);
    add(&t, "", "post_projection", TARGET_WIDTH, WIDTH);
    add(&t, "masked_embedding.", "centroids", CENTROIDS, WIDTH);
    int32_t ordering[TINY_VOCABULARY];
    for (int32_t i = 0; i < TINY_VOCABULARY; i++) ordering[i] = 2 * i % TINY_VOCABULARY;
    add_integers(&t, "masked_embedding.token_ordering", ordering, TINY_VOCABULARY);
    save_tensors("assistant", "model.safetensors", &t);
    save_json("assistant", "config.json",
              "{'model_type':'gemma4_assistant','backbone_hidden_size':64,"
              "'use_ordered_embeddings':true,'num_centroids':7,'centroid_intermediate_top_k':3,"
              "'text_config':{'model_type':'gemma4_text','num_hidden_layers':2,'hidden_size':32,"
              "'intermediate_size':64,'num_attention_heads':2,'num_key_value_heads':1,"
              "'head_dim':32,'global_head_dim':64,'sliding_window':40}}");
    return path = scratch_path("assistant");
}

static void add_dflash2(tensors *t)
{
    static const char *const CONVOLUTIONS[] = {"layers.0.attention_conv.", "layers.0.mlp_conv."};
    for (size_t i = 0; i < 2; i++) {
        add_named(t, CONVOLUTIONS[i], "base_kernel", "", 4, WIDTH);
        add(t, CONVOLUTIONS[i], "kernel_projection", 8, WIDTH);
    }
    add(t, "candidate_selector.", "predecessor_codebook", MICRO_VOCABULARY, RANK);
    add(t, "candidate_selector.", "successor_codebook", MICRO_VOCABULARY, RANK);
    add(t, "candidate_selector.", "hidden_projection", RANK, WIDTH);
}

const char *micro_block(bool dspark)
{
    static const char *paths[2];
    const char *name = dspark ? "dspark" : "dflash2";
    if (paths[dspark]) return paths[dspark];
    tensors t = {.seed = 11};
    add_dense_layer(&t, "layers.0.", WIDTH);
    add(&t, "layers.0.", "self_attn.q_norm", KEYS, 0);
    add(&t, "layers.0.", "self_attn.k_norm", KEYS, 0);
    add(&t, "", "fc", WIDTH, WIDTH);
    add(&t, "", "hidden_norm", WIDTH, 0);
    add(&t, "", "norm", WIDTH, 0);
    if (dspark) {
        add(&t, "markov_head.", "markov_w1", MICRO_VOCABULARY, RANK);
        add(&t, "markov_head.", "markov_w2", MICRO_VOCABULARY, RANK);
    } else {
        add_dflash2(&t);
    }
    save_tensors(name, "model.safetensors", &t);
    write_config(name, dspark ? "'architectures':['Qwen3DSparkModel'],'mask_token_id':0"
                              : "'dflash_config':{'mask_token_id':0,'conv_kernel_size':2,"
                                "'conv_group_size':16,'selector_rank':2,'selector_top_k':16}");
    return paths[dspark] = scratch_path(name);
}

const char *micro_gguf(micro_kind kind)
{
    static const char *paths[MICRO_KINDS];
    if (paths[kind]) return paths[kind];
    fr_error error;
    paths[kind] = path_in(NAMES[kind], "model.gguf");
    assert_ok(fr_quantize(micro_folder(kind), "f32", paths[kind], NULL, &error));
    return paths[kind];
}

const char *micro_adapter(void)
{
    static const char ATTENTION[] = "base_model.model.model.layers.0.self_attn.";
    static const char *path;
    if (path) return path;
    tensors t = {.seed = 7};
    add(&t, ATTENTION, "q_proj.lora_A", RANK, WIDTH);
    add(&t, ATTENTION, "q_proj.lora_B", WIDTH, RANK);
    add(&t, ATTENTION, "v_proj.lora_A", RANK, WIDTH);
    add(&t, ATTENTION, "v_proj.lora_B", KEYS, RANK);
    save_tensors("adapter", "adapter_model.safetensors", &t);
    save_json("adapter", "adapter_config.json", "{'lora_alpha':2,'alpha_pattern':{'v_.*':3}}");
    return path = scratch_path("adapter");
}

fr_model_options micro_options(micro_kind kind)
{
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.threads = 1;
    options.memory_budget = 256 << 20;
    options.expert_cache_bytes = kind == MICRO_MIXTURE ? EXPERT_CACHE_BYTES : 0;
    return options;
}

fr_model *micro_open(micro_kind kind)
{
    const fr_model_options options = micro_options(kind);
    fr_error error;
    fr_model *model = NULL;
    const char *path = kind == MICRO_WITH_MTP ? micro_folder(kind) : micro_gguf(kind);
    assert_ok(fr_model_open(path, &options, &model, &error));
    assert_int_equal(fr_model_get_info(model)->expert_cache_bytes, options.expert_cache_bytes);
    return model;
}
