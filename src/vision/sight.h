/* sight.h - how a model sees: its tower, and what its files and the settings make of a picture. */
#pragma once

#include "hub/repo.h"
#include "model/model.h"
#include "vision/tower.h"

struct fr_sight {
    fr_tower *tower;
    fr_processor processor; /* the tower's, within the settings' bounds */
    fr_digest identity;     /* of both */
    fr_token placeholder;
    size_t most_tokens; /* of a view */
    bool bidirectional; /* a view's rows see each other in the language model */
    size_t deepstack;
    size_t row_floats; /* that the tower gives for each token */
    fr_vision_info info;
};

/* What encoding a view of so many tokens takes beside the tower's weights, its rows included. */
uint64_t fr_view_bytes(const fr_model *model, size_t tokens, size_t threads);

/* fr_model_loader, which also tells the hub which towers can run. */
fr_hub_loader fr_seeing_loader(void);
