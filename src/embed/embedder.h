/* embedder.h - what an engine is to a model that generates: a queue, and the passes that serve it.
 */
#pragma once

#include "embed/embedding.h"

/* `host` may be NULL. It and the model must outlive the embedder. */
fr_status fr_embedder_create(const fr_model *model, fr_host *host, fr_embedder **embedder,
                             fr_error *error);
void fr_embedder_free(fr_embedder *embedder);

/* The part of its model's budget that it will never use. */
uint64_t fr_embedder_spare_bytes(const fr_embedder *embedder);

void fr_embedder_submit(fr_embedder *embedder, fr_embedding *embedding);
bool fr_embedder_busy(const fr_embedder *embedder);

/* After a failure, the embeddings that the pass touched have finished with it. */
fr_status fr_embedder_step(fr_embedder *embedder, fr_error *error);
