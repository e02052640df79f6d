/* An NVTX injection library that prints the name of each range. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(const char *name) {
    return fprintf(stderr, "push %s\n", name);
}

static int pop(void) {
    return fputs("pop\n", stderr);
}

/* NOLINTBEGIN(readability-identifier-naming): NVTX looks for this name. */
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
    const NvtxExportTableCallbacks *callbacks = find_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable functions;
    unsigned count;

    if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count))
        return 0;

    *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
/* NOLINTEND(readability-identifier-naming) */
