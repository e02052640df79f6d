/* Prints a program as HLO text. */
#pragma once

#include "base/text.h"
#include "ir/program.h"

/* HLO cannot express strides that are not dense, so such strides go into comments. The caller needs
 * an allocation guard. */
void hlo_write(struct text *text, const dotrt_program *program);

/* Fails if the text would not read back with the same ports, because some port has strides that HLO
 * cannot express. */
dotrt_error *hlo_verify_ports(const dotrt_program *program);
