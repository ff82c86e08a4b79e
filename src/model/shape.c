#include "model/shape.h"

#include <string.h>

#include "backend/batch.h"
#include "base/alloc.h"

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20, MAX_VOCABULARY = 1 << 22 };

static void refuse_what_we_lack(fr_settings *s)
{
    const char *activation = fr_json_string(fr_setting(s, (fr_key){NULL, "hidden_act"}), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) {
        fr_settings_fail(s, FR_ERR_UNSUPPORTED, "the activation '%s' is not supported, only silu",
                         activation);
    }
    if (fr_json_number(fr_setting(s, (fr_key){"expert_count", NULL}), 0) > 0) {
        fr_settings_fail(s, FR_ERR_UNSUPPORTED, "mixtures of experts are not supported");
    }
    if (fr_json_bool(fr_setting(s, (fr_key){NULL, "mlp_bias"}), false)) {
        fr_settings_fail(s, FR_ERR_UNSUPPORTED, "feed-forward biases (mlp_bias) are not supported");
    }
    if (fr_setting(s, (fr_key){NULL, "quantization_config"})) {
        fr_settings_fail(
            s, FR_ERR_UNSUPPORTED,
            "quantised safetensors are not supported: use the original weights or a GGUF file");
    }
}

fr_shape fr_shape_read(fr_settings *s, size_t embedded)
{
    refuse_what_we_lack(s);
    fr_shape shape;
    shape.layers = fr_setting_count(s, (fr_key){"block_count", "num_hidden_layers"}, 0, MAX_LAYERS);
    shape.width = fr_setting_count(s, (fr_key){"embedding_length", "hidden_size"}, 0, MAX_WIDTH);
    shape.heads =
        fr_setting_count(s, (fr_key){"attention.head_count", "num_attention_heads"}, 0, MAX_HEADS);
    shape.kv_heads = fr_setting_count(s, (fr_key){"attention.head_count_kv", "num_key_value_heads"},
                                      shape.heads, shape.heads);
    shape.head_size = fr_setting_count(s, (fr_key){"attention.key_length", "head_dim"},
                                       shape.width / shape.heads, FR_MAX_HEAD_SIZE);
    shape.ffn_width =
        fr_setting_count(s, (fr_key){"feed_forward_length", "intermediate_size"}, 0, MAX_WIDTH);
    shape.vocabulary = fr_setting_count(s, (fr_key){"vocab_size", "vocab_size"},
                                        FR_MIN(embedded, MAX_VOCABULARY), MAX_VOCABULARY);
    shape.trained_context = fr_setting_count(
        s, (fr_key){"context_length", "max_position_embeddings"}, 2048, FR_MAX_CONTEXT);
    /* config.json may leave out a default, but GGUF has none. */
    shape.norm_epsilon =
        (float)fr_setting_number(s, (fr_key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                 s->checkpoint->format == FR_FORMAT_GGUF ? 0 : 1e-6);

    /* Until the context outgrows a sliding window, the window changes nothing. */
    const fr_key window = {"attention.sliding_window", "sliding_window"};
    const bool windowed = fr_json_number(fr_setting(s, window), 0) > 0;
    shape.longest_context =
        windowed ? fr_setting_count(s, window, 0, FR_MAX_CONTEXT) : FR_MAX_CONTEXT;

    if (shape.heads % shape.kv_heads != 0) {
        fr_settings_fail(s, FR_ERR_MALFORMED, "%zu heads cannot share %zu KV heads evenly",
                         shape.heads, shape.kv_heads);
    }
    if (shape.head_size % 2 != 0 || shape.head_size > FR_MAX_HEAD_SIZE) {
        fr_settings_fail(s, FR_ERR_MALFORMED,
                         "the head size is %zu, expected an even number up to %d", shape.head_size,
                         FR_MAX_HEAD_SIZE);
    }
    return shape;
}
