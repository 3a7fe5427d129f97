/* The micro-kernel of integer_product.c, as integer_winograd.c uses it. */
#pragma once
#include "integer_output.h"
#include "product.h"

/* Contiguous rows of an even depth, by whole panels of pairs. Those at `upcoming` are fetched. */
void multiply_pairs(idx rows, const int16_t *left, idx depth, const int16_t *panels, idx columns,
                    int32_t *out, idx out_stride, const int16_t *upcoming);
