/* Starts MPI ranks from a test. The ranks stay on this host, and use shared memory and loopback. */
#pragma once

#include <string.h>

#include "tests/command/shell.h"

/* Begins a line for `shell`, after which `ranks N ARGUMENT...` runs the command on N ranks. A hang
 * ends with status 124. Open MPI leaks, so leaks are not looked for. */
#define LAUNCHER                                                                                   \
    "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated "      \
    "OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe "    \
    "OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,ofi,openib,uct,usnic OMPI_MCA_oob_tcp_if_include=lo "      \
    "OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_mpi_yield_when_idle=1 "                \
    "TMPDIR=$PWD OMPI_MCA_orte_tmpdir_base=$PWD ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 "        \
    "LD_LIBRARY_PATH=${command%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH};"                          \
    "launch() { timeout 100 mpirun \"$@\"; };"                                                     \
    "ranks() { count=$1; shift; launch -n $count \"$command\" \"$@\"; };"

static inline int count_words(const char *text, const char *words) {
    int count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

/* Runs the line, which must succeed, and say these words once for each rank. */
static inline struct outcome expect_of_each(int ranks, const char *line, const char *words) {
    struct outcome outcome = shell("%s%s", LAUNCHER, line);

    cr_expect_eq(outcome.status, 0, "%s\n%.3000s", line, outcome.err);
    cr_expect_eq(count_words(outcome.err, words), ranks, "%s\n%.3000s", line, outcome.err);
    return outcome;
}
