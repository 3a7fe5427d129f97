/* The micro-kernel of integer_product.c, as integer_winograd.c uses it. */
#pragma once
#include "integer_output.h"
#include "product.h"

/* Contiguous rows of an even depth, by whole panels of pairs. Those at `upcoming` are fetched. */
void multiply_pairs(i64 rows, const int16_t *left, i64 depth, const int16_t *panels, i64 columns,
                    int32_t *out, i64 out_stride, const int16_t *upcoming);
