#include "model/load/roles.h"

#include <stdio.h>
#include <string.h>

enum { SPELLINGS = 9 };

/* GGUF's, then Hugging Face's. The first that a checkpoint has is the one: a family with norms
 * after its blocks uses "post_attention" for another role. '#' stands for an expert's number. */
static const char *const NAMES[][2][SPELLINGS] = {
    [FR_ROLE_EMBEDDING] = {{"token_embd.weight"},
                           {"embed_tokens.weight", "embeddings.word_embeddings.weight",
                            "embeddings.weight"}},
    [FR_ROLE_OUTPUT_NORM] = {{"output_norm.weight", "token_embd_norm.weight"},
                             {"norm.weight", "norm_f.weight", "embedding_norm.weight"}},
    [FR_ROLE_OUTPUT] = {{"output.weight"}, {"lm_head.weight", "language_model.lm_head.weight"}},
    [FR_ROLE_LAYER_EMBEDDING] = {{"per_layer_token_embd.weight"},
                                 {"embed_tokens_per_layer.weight"}},
    [FR_ROLE_LAYER_PROJECTION] = {{"per_layer_model_proj.weight"},
                                  {"per_layer_model_projection.weight"}},
    [FR_ROLE_LAYER_PROJECTION_NORM] = {{"per_layer_proj_norm.weight"},
                                       {"per_layer_projection_norm.weight"}},
    [FR_ROLE_POSITIONS] = {{"position_embd.weight"}, {"embeddings.position_embeddings.weight"}},
    [FR_ROLE_TOKEN_TYPES] = {{"token_types.weight"}, {"embeddings.token_type_embeddings.weight"}},
    [FR_ROLE_EMBEDDING_NORM] = {{"token_embd_norm.weight"},
                                {"embeddings.LayerNorm.weight", "embeddings.LayerNorm.gamma",
                                 "emb_ln.weight"}},
    [FR_ROLE_POOLER] = {{"cls.weight"}, {"classifier.dense.weight", "pooler.dense.weight"}},
    [FR_ROLE_CLASSIFIER] = {{"cls.output.weight"},
                            {"classifier.weight", "classifier.out_proj.weight", "score.weight"}},
    [FR_ROLE_DENSE_2] = {{"dense_2.weight"}, {"linear.weight"}},
    [FR_ROLE_DENSE_3] = {{"dense_3.weight"}},

    [FR_ROLE_ATTENTION_NORM] = {{"attn_norm.weight"},
                                {"input_layernorm.weight", "operator_norm.weight", "norm.weight"}},
    [FR_ROLE_QUERY] = {{"attn_q.weight"},
                       {"self_attn.q_proj.weight", "attention.self.query.weight",
                        "mixer.q_proj.weight"}},
    [FR_ROLE_KEY] = {{"attn_k.weight"},
                     {"self_attn.k_proj.weight", "attention.self.key.weight",
                      "mixer.k_proj.weight"}},
    [FR_ROLE_VALUE] = {{"attn_v.weight"},
                       {"self_attn.v_proj.weight", "attention.self.value.weight",
                        "mixer.v_proj.weight"}},
    [FR_ROLE_QKV] = {{"attn_qkv.weight"}, {"self_attn.qkv_proj.weight", "attn.Wqkv.weight"}},
    [FR_ROLE_QUERY_NORM] = {{"attn_q_norm.weight"},
                            {"self_attn.q_norm.weight", "self_attn.q_layernorm.weight"}},
    [FR_ROLE_KEY_NORM] = {{"attn_k_norm.weight"},
                          {"self_attn.k_norm.weight", "self_attn.k_layernorm.weight"}},
    [FR_ROLE_SINKS] = {{"attn_sinks.weight"}, {"self_attn.sinks"}},
    [FR_ROLE_ATTENTION_OUTPUT] = {{"attn_output.weight"},
                                  {"self_attn.o_proj.weight", "attention.output.dense.weight",
                                   "attn.out_proj.weight", "mixer.o_proj.weight",
                                   "self_attn.out_proj.weight"}},
    [FR_ROLE_ATTENTION_POST_NORM] = {{"post_attention_norm.weight"},
                                     {"post_attention_layernorm.weight"}},

    [FR_ROLE_QUERY_DOWN] = {{"attn_q_a.weight"}, {"self_attn.q_a_proj.weight"}},
    [FR_ROLE_QUERY_DOWN_NORM] = {{"attn_q_a_norm.weight"}, {"self_attn.q_a_layernorm.weight"}},
    [FR_ROLE_QUERY_UP] = {{"attn_q_b.weight"}, {"self_attn.q_b_proj.weight"}},
    [FR_ROLE_LATENT] = {{"attn_kv_a_mqa.weight"}, {"self_attn.kv_a_proj_with_mqa.weight"}},
    [FR_ROLE_LATENT_NORM] = {{"attn_kv_a_norm.weight"}, {"self_attn.kv_a_layernorm.weight"}},
    [FR_ROLE_LATENT_UP] = {{"attn_kv_b.weight"}, {"self_attn.kv_b_proj.weight"}},
    [FR_ROLE_LATENT_KEYS] = {{"attn_k_b.weight"}},
    [FR_ROLE_LATENT_VALUES] = {{"attn_v_b.weight"}},

    [FR_ROLE_DELTA_QKV] = {{"attn_qkv.weight"}, {"linear_attn.in_proj_qkv.weight"}},
    [FR_ROLE_DELTA_GATE] = {{"attn_gate.weight"}, {"linear_attn.in_proj_z.weight"}},
    [FR_ROLE_DELTA_ALPHA] = {{"ssm_alpha.weight"}, {"linear_attn.in_proj_a.weight"}},
    [FR_ROLE_DELTA_BETA] = {{"ssm_beta.weight"}, {"linear_attn.in_proj_b.weight"}},
    [FR_ROLE_DELTA_QKV_GATE] = {{"attn_qkv_gate.weight"}},
    [FR_ROLE_DELTA_BETA_ALPHA] = {{"ssm_beta_alpha.weight"}},
    [FR_ROLE_DELTA_QKVZ] = {{"ssm_in.weight"}, {"linear_attn.in_proj_qkvz.weight"}},
    [FR_ROLE_DELTA_BA] = {{"ssm_ba.weight"}, {"linear_attn.in_proj_ba.weight"}},
    [FR_ROLE_DELTA_CONV] = {{"ssm_conv1d.weight"}, {"linear_attn.conv1d.weight"}},
    [FR_ROLE_DELTA_DECAY] = {{"ssm_a"}, {"linear_attn.A_log"}},
    [FR_ROLE_DELTA_STEP] = {{"ssm_dt.bias"}, {"linear_attn.dt_bias"}},
    [FR_ROLE_DELTA_NORM] = {{"ssm_norm.weight"}, {"linear_attn.norm.weight"}},
    [FR_ROLE_DELTA_OUTPUT] = {{"ssm_out.weight"}, {"linear_attn.out_proj.weight"}},

    [FR_ROLE_MAMBA_INPUT] = {{"ssm_in.weight"}, {"mamba.in_proj.weight", "mixer.in_proj.weight"}},
    [FR_ROLE_MAMBA_CONV] = {{"ssm_conv1d.weight"}, {"mamba.conv1d.weight", "mixer.conv1d.weight"}},
    [FR_ROLE_MAMBA_DECAY] = {{"ssm_a"}, {"mamba.A_log", "mixer.A_log"}},
    [FR_ROLE_MAMBA_STEP] = {{"ssm_dt.bias"}, {"mamba.dt_bias", "mixer.dt_bias"}},
    [FR_ROLE_MAMBA_SKIP] = {{"ssm_d"}, {"mamba.D", "mixer.D"}},
    [FR_ROLE_MAMBA_NORM] = {{"ssm_norm.weight"}, {"mamba.norm.weight", "mixer.norm.weight"}},
    [FR_ROLE_MAMBA_OUTPUT] = {{"ssm_out.weight"},
                              {"mamba.out_proj.weight", "mixer.out_proj.weight"}},

    [FR_ROLE_SHORT_CONV_INPUT] = {{"shortconv.in_proj.weight"}, {"conv.in_proj.weight"}},
    [FR_ROLE_SHORT_CONV] = {{"shortconv.conv.weight"}, {"conv.conv.weight"}},
    [FR_ROLE_SHORT_CONV_OUTPUT] = {{"shortconv.out_proj.weight"}, {"conv.out_proj.weight"}},

    [FR_ROLE_FFN_NORM] = {{"ffn_norm.weight", "post_attention_norm.weight"},
                          {"pre_feedforward_layernorm.weight", "post_attention_layernorm.weight",
                           "ffn_norm.weight", "norm.weight"}},
    [FR_ROLE_GATE] = {{"ffn_gate.weight"},
                      {"mlp.gate_proj.weight", "mlp.fc12.weight", "feed_forward.w1.weight",
                       "feed_forward.gate_proj.weight"}},
    [FR_ROLE_UP] = {{"ffn_up.weight"},
                    {"mlp.up_proj.weight", "intermediate.dense.weight", "mlp.fc11.weight",
                     "feed_forward.w3.weight", "mixer.up_proj.weight",
                     "feed_forward.up_proj.weight"}},
    [FR_ROLE_GATE_UP] = {{"ffn_up.weight"},
                         {"mlp.gate_up_proj.weight", "shared_mlp.input_linear.weight"}},
    [FR_ROLE_DOWN] = {{"ffn_down.weight"},
                      {"mlp.down_proj.weight", "output.dense.weight", "mlp.fc2.weight",
                       "feed_forward.w2.weight", "mixer.down_proj.weight",
                       "shared_mlp.output_linear.weight", "feed_forward.down_proj.weight"}},
    [FR_ROLE_FFN_POST_NORM] = {{"post_ffw_norm.weight"}, {"post_feedforward_layernorm.weight"}},
    [FR_ROLE_DENSE_POST_NORM] = {{"post_ffw_norm_1.weight"},
                                 {"post_feedforward_layernorm_1.weight"}},
    [FR_ROLE_MIXTURE_NORM] = {{"pre_ffw_norm_2.weight"}, {"pre_feedforward_layernorm_2.weight"}},
    [FR_ROLE_MIXTURE_POST_NORM] = {{"post_ffw_norm_2.weight"},
                                   {"post_feedforward_layernorm_2.weight"}},

    [FR_ROLE_ROUTER] = {{"ffn_gate_inp.weight"},
                        {"mlp.gate.weight", "mlp.router.weight", "block_sparse_moe.gate.weight",
                         "block_sparse_moe.router.layer.weight", "router.proj.weight",
                         "feed_forward.gate.weight", "mixer.gate.weight",
                         "feed_forward.router.weight"}},
    [FR_ROLE_ROUTER_BIAS] = {{"exp_probs_b.bias"},
                             {"mlp.gate.e_score_correction_bias", "feed_forward.expert_bias",
                              "mixer.gate.e_score_correction_bias",
                              "block_sparse_moe.e_score_correction_bias",
                              "mlp.e_score_correction_bias"}},
    [FR_ROLE_ROUTER_SCALE] = {{"ffn_gate_inp.scale"}, {"router.scale"}},
    [FR_ROLE_EXPERT_SCALE] = {{"ffn_down_exps.scale"}, {"router.per_expert_scale"}},
    [FR_ROLE_EXPERTS_GATE] = {{"ffn_gate_exps.weight"}},
    [FR_ROLE_EXPERTS_UP] = {{"ffn_up_exps.weight"}},
    [FR_ROLE_EXPERTS_GATE_UP] = {{"ffn_gate_up_exps.weight"},
                                 {"mlp.experts.gate_up_proj", "experts.gate_up_proj",
                                  "block_sparse_moe.input_linear.weight",
                                  "feed_forward.experts.gate_up_proj"}},
    [FR_ROLE_EXPERTS_DOWN] = {{"ffn_down_exps.weight"},
                              {"mlp.experts.down_proj", "experts.down_proj",
                               "block_sparse_moe.output_linear.weight",
                               "feed_forward.experts.down_proj"}},
    [FR_ROLE_EXPERT_GATE] = {{"ffn_gate.#.weight"},
                             {"mlp.experts.#.gate_proj.weight",
                              "block_sparse_moe.experts.#.w1.weight",
                              "feed_forward.experts.#.w1.weight",
                              "feed_forward.experts.#.gate_proj.weight"}},
    [FR_ROLE_EXPERT_UP] = {{"ffn_up.#.weight"},
                           {"mlp.experts.#.up_proj.weight", "block_sparse_moe.experts.#.w3.weight",
                            "feed_forward.experts.#.w3.weight", "mixer.experts.#.up_proj.weight",
                            "feed_forward.experts.#.up_proj.weight"}},
    [FR_ROLE_EXPERT_DOWN] = {{"ffn_down.#.weight"},
                             {"mlp.experts.#.down_proj.weight",
                              "block_sparse_moe.experts.#.w2.weight",
                              "feed_forward.experts.#.w2.weight",
                              "mixer.experts.#.down_proj.weight",
                              "feed_forward.experts.#.down_proj.weight"}},
    [FR_ROLE_SHARED_GATE] = {{"ffn_gate_shexp.weight"},
                             {"mlp.shared_experts.gate_proj.weight",
                              "mlp.shared_expert.gate_proj.weight",
                              "feed_forward.shared_expert.gate_proj.weight"}},
    [FR_ROLE_SHARED_UP] = {{"ffn_up_shexp.weight"},
                           {"mlp.shared_experts.up_proj.weight", "mlp.shared_expert.up_proj.weight",
                            "mixer.shared_experts.up_proj.weight",
                            "feed_forward.shared_expert.up_proj.weight"}},
    [FR_ROLE_SHARED_GATE_UP] = {{NULL}, {"shared_mlp.input_linear.weight"}},
    [FR_ROLE_SHARED_DOWN] = {{"ffn_down_shexp.weight"},
                             {"mlp.shared_experts.down_proj.weight",
                              "mlp.shared_expert.down_proj.weight",
                              "mixer.shared_experts.down_proj.weight",
                              "shared_mlp.output_linear.weight",
                              "feed_forward.shared_expert.down_proj.weight"}},
    [FR_ROLE_SHARED_WEIGHT] = {{"ffn_gate_inp_shexp.weight"}, {"mlp.shared_expert_gate.weight"}},
    [FR_ROLE_TO_LATENT] = {{"ffn_latent_down.weight"}, {"mixer.fc1_latent_proj.weight"}},
    [FR_ROLE_FROM_LATENT] = {{"ffn_latent_up.weight"}, {"mixer.fc2_latent_proj.weight"}},

    [FR_ROLE_LAYER_INPUT_GATE] = {{"inp_gate.weight"}, {"per_layer_input_gate.weight"}},
    [FR_ROLE_LAYER_INPUT_OUTPUT] = {{"proj.weight"}, {"per_layer_projection.weight"}},
    [FR_ROLE_LAYER_INPUT_NORM] = {{"post_norm.weight"}, {"post_per_layer_input_norm.weight"}},
    [FR_ROLE_LAYER_SCALE] = {{"layer_output_scale.weight"}, {"layer_scalar"}},

    [FR_ROLE_ENCODER_ATTENTION_NORM] = {{"attn_output_norm.weight"},
                                        {"attention.output.LayerNorm.weight",
                                         "attention.output.LayerNorm.gamma", "norm1.weight",
                                         "post_attention_layernorm.weight"}},
    [FR_ROLE_ENCODER_FFN_NORM] = {{"layer_output_norm.weight"},
                                  {"output.LayerNorm.weight", "output.LayerNorm.gamma",
                                   "norm2.weight", "post_mlp_layernorm.weight"}},

    [FR_ROLE_HEAD_FUSION] = {{"nextn.eh_proj.weight", "fc.weight"},
                             {"fc.weight", "eh_proj.weight", "fusion_fc.weight"}},
    [FR_ROLE_HEAD_TOKEN_NORM] = {{"nextn.enorm.weight"},
                                 {"enorm.weight", "pre_fc_norm_embedding.weight",
                                  "embedding_layernorm.weight"}},
    [FR_ROLE_HEAD_STATE_NORM] = {{"nextn.hnorm.weight", "attn_norm_2.weight"},
                                 {"hnorm.weight", "hidden_norm.weight",
                                  "pre_fc_norm_hidden.weight"}},
    [FR_ROLE_HEAD_CAPTURED_NORM] = {{"enc.output_norm.weight"}, {"input_norm.weight"}},
    [FR_ROLE_HEAD_EACH_NORM] = {{"fc_norm.#.weight"}, {"fc_norm.#.weight"}},
    [FR_ROLE_HEAD_OUTPUT_NORM] = {{"nextn.shared_head_norm.weight", "output_norm.weight"},
                                  {"final_layernorm.weight", "norm.weight",
                                   "shared_head.norm.weight", "pre_lm_head_layernorm.weight"}},
    [FR_ROLE_HEAD_EMBEDDING] = {{"nextn.embed_tokens.weight", "token_embd.weight"},
                                {"embed_tokens.weight"}},
    [FR_ROLE_HEAD_OUTPUT] = {{"nextn.shared_head_head.weight", "output.weight"},
                             {"lm_head.weight", "shared_head.head.weight"}},
    [FR_ROLE_HEAD_PRE_PROJECTION] = {{"nextn.pre_projection.weight"}, {"pre_projection.weight"}},
    [FR_ROLE_HEAD_POST_PROJECTION] = {{"nextn.post_projection.weight"}, {"post_projection.weight"}},
    [FR_ROLE_HEAD_CENTROIDS] = {{"masked_embd_centroids.weight"},
                                {"masked_embedding.centroids.weight"}},

    [FR_ROLE_BLOCK_STATE_NORM] = {{"enc.output_norm.weight"}, {"hidden_norm.weight"}},
    [FR_ROLE_BLOCK_ATTENTION_TAPS] = {{"attn_conv_base"}, {"attention_conv.base_kernel"}},
    [FR_ROLE_BLOCK_ATTENTION_TAP_PROJECTION] = {{"attn_conv_proj.weight"},
                                                {"attention_conv.kernel_projection.weight"}},
    [FR_ROLE_BLOCK_FFN_TAPS] = {{"ffn_conv_base"}, {"mlp_conv.base_kernel"}},
    [FR_ROLE_BLOCK_FFN_TAP_PROJECTION] = {{"ffn_conv_proj.weight"},
                                          {"mlp_conv.kernel_projection.weight"}},
    [FR_ROLE_BLOCK_MARKOV_IN] = {{"markov_w1.weight"}, {"markov_head.markov_w1.weight"}},
    [FR_ROLE_BLOCK_MARKOV_OUT] = {{"markov_w2.weight"}, {"markov_head.markov_w2.weight"}},
    [FR_ROLE_BLOCK_CONFIDENCE] = {{"conf_proj.weight"},
                                  {"confidence_head.proj.weight", "confidence_proj.weight"}},
    [FR_ROLE_BLOCK_PREDECESSORS] = {{"selector_predecessor.weight"},
                                    {"candidate_selector.predecessor_codebook",
                                     "candidate_selector.predecessor_codebook.weight"}},
    [FR_ROLE_BLOCK_SUCCESSORS] = {{"selector_successor.weight"},
                                  {"candidate_selector.successor_codebook",
                                   "candidate_selector.successor_codebook.weight"}},
    [FR_ROLE_BLOCK_GATE] = {{"selector_hidden.weight"},
                            {"candidate_selector.hidden_projection.weight"}},
};

static void append(fr_tensor_name *name, const char *text)
{
    const size_t used = strlen(name->text);
    snprintf(name->text + used, sizeof name->text - used, "%s", text);
}

fr_tensor_name fr_place_spelling(fr_place place, fr_format format, const char *root, size_t index)
{
    const bool gguf = format == FR_FORMAT_GGUF;
    const char *stem = index < SPELLINGS ? NAMES[place.role][gguf ? 0 : 1][index] : NULL;
    fr_tensor_name name = {""};
    if (!stem) return name;
    const bool in_layer = place.role >= FR_ROLE_ATTENTION_NORM;
    const bool in_block = in_layer && place.block;
    if (!gguf && place.role != FR_ROLE_OUTPUT && !in_block) append(&name, root);
    char part[64];
    if (in_block) {
        append(&name, place.block);
    } else if (in_layer) {
        snprintf(part, sizeof part, "%s.%zu.", gguf ? "blk" : "layers", place.layer);
        append(&name, part);
    }
    const char *number = strchr(stem, '#');
    if (number) {
        snprintf(part, sizeof part, "%.*s%zu", (int)(number - stem), stem, place.expert);
        append(&name, part);
    }
    append(&name, number ? number + 1 : stem);
    if (place.bias) {
        char *weight = strstr(name.text, ".weight");
        char *gamma = strstr(name.text, ".gamma"); /* in the first BERT checkpoints */
        if (weight) *weight = '\0';
        if (gamma) *gamma = '\0';
        append(&name, weight ? ".bias" : gamma ? ".beta" : "_bias");
    }
    if (place.suffix) append(&name, place.suffix);
    return name;
}

fr_tensor_name fr_place_name(fr_place place, fr_format format)
{
    return fr_place_spelling(place, format, "model.", 0);
}
