/* examples.h - writes what fit_ranker.py learns from: the n-gram drafter's candidates and features
 * at each node that the text reached, and which of them came next. */
#pragma once

#include <stdio.h>

#include "forerun.h"

/* Before any request. The file must stay open as long as the engine. */
fr_status examples_start(fr_engine *engine, FILE *out, fr_error *error);
