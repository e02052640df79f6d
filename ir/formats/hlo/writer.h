/* A program as HLO text. */
#pragma once

#include "base/text.h"
#include "ir/program.h"

/* Free strides, which HLO cannot express, go into comments. The text's arena needs a guard. */
void hlo_write(struct text *text, const dotrt_program *program);

/* Fails if the text would not read back with the same ports: if one of them has free strides. */
dotrt_error *hlo_verify_ports(const dotrt_program *program);
