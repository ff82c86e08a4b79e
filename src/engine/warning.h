/* warning.h - what an engine went without, for a front end to tell. */
#pragma once

#include "forerun.h"

/* Why the model's MTP layer was left out under "auto", or NULL. It lives as long as the engine. */
const char *fr_engine_warning(const fr_engine *engine);
