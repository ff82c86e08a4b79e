/* families.h - each family's description, which changes what fr_shape_read gave. A failure sticks
 * in the config. */
#pragma once

#include "model/shape.h"

/* llama.c */
void fr_describe_llama(fr_config *s, fr_shape *shape);
void fr_describe_ministral3(fr_config *s, fr_shape *shape);
void fr_describe_smollm3(fr_config *s, fr_shape *shape);
void fr_describe_llama4(fr_config *s, fr_shape *shape);
void fr_describe_phi3(fr_config *s, fr_shape *shape);

/* granite.c */
void fr_describe_granite(fr_config *s, fr_shape *shape);
void fr_describe_granite_moe(fr_config *s, fr_shape *shape);
void fr_describe_granite_hybrid(fr_config *s, fr_shape *shape);

/* nemotron.c */
void fr_describe_nemotron_h(fr_config *s, fr_shape *shape);

/* lfm2.c */
void fr_describe_lfm2(fr_config *s, fr_shape *shape);
void fr_describe_lfm2_moe(fr_config *s, fr_shape *shape);

/* qwen.c */
void fr_describe_qwen2(fr_config *s, fr_shape *shape);
void fr_describe_qwen3(fr_config *s, fr_shape *shape);
void fr_describe_qwen3_moe(fr_config *s, fr_shape *shape);
void fr_describe_qwen2_vl(fr_config *s, fr_shape *shape);
void fr_describe_qwen3_vl(fr_config *s, fr_shape *shape);
void fr_describe_qwen3_vl_moe(fr_config *s, fr_shape *shape);
void fr_describe_qwen35(fr_config *s, fr_shape *shape);
void fr_describe_qwen35_moe(fr_config *s, fr_shape *shape);
void fr_describe_qwen3_next(fr_config *s, fr_shape *shape);

/* gemma.c */
void fr_describe_gemma2(fr_config *s, fr_shape *shape);
void fr_describe_gemma3(fr_config *s, fr_shape *shape);
void fr_describe_gemma4(fr_config *s, fr_shape *shape);
/* Gemma 4's description, short of which layers share keys and values. */
void fr_describe_gemma4_layers(fr_config *s, fr_shape *shape);

/* glm.c */
void fr_describe_glm4_moe(fr_config *s, fr_shape *shape);

/* deepseek.c */
void fr_describe_deepseek(fr_config *s, fr_shape *shape);

/* minimax.c */
void fr_describe_minimax_m2(fr_config *s, fr_shape *shape);

/* gpt_oss.c */
void fr_describe_gpt_oss(fr_config *s, fr_shape *shape);
