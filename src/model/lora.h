/* lora.h - LoRA adapters, matched to a model's matrices. */
#pragma once

#include "backend/adapter.h"
#include "kv/key.h"

/* Of its file, which is about what it will take. 0 if that cannot be read. */
uint64_t fr_lora_stored_bytes(const char *path);

/* Checks a request's list, and leaves out the adapters whose scale is 0. `digest`, unless it
 * is NULL, gets a hash of those that stay and of their scales. */
fr_status fr_lora_choose(const fr_model *model, const fr_lora_use *uses, size_t count,
                         fr_adapter_set *set, fr_digest *digest, fr_error *error);

/* Refuses, for a request with images, a list that passed that check but would change the tower. */
fr_status fr_lora_check_for_images(const fr_lora_use *uses, size_t count, fr_error *error);
