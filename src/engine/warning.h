/* warning.h - what an engine went without, for a front end to tell. */
#pragma once

#include "forerun.h"

/* Why the model's MTP layer was left out under "auto", or NULL. It lives as long as the engine. */
const char *fr_engine_warning(const fr_engine *engine);

/* If not, the options' draft model may be closed. */
bool fr_engine_uses_draft_model(const fr_engine *engine);
