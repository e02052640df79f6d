/* Python functions that read, inspect and specialize programs, and compile them to executables. */
#include "native.h"

static PyObject *program_unless(dotrt_error *error, dotrt_program *program) {
    return succeeded(error) ? wrap(PROGRAM, program, NULL) : NULL;
}

static PyObject *text_unless(dotrt_error *error, char *text) {
    PyObject *string = succeeded(error) ? PyUnicode_FromString(text) : NULL;
    dotrt_text_free(text);
    return string;
}

/* ---- Programs ---- */

static dotrt_error *parse_with_bounds(const char *text, size_t size, const char *source,
                                      struct sizes bounds, dotrt_program **program) {
    dotrt_selection selection = {sizeof selection, .bounds = bounds.items,
                                 .bound_count = bounds.count};
    dotrt_module *module;
    dotrt_error *error = dotrt_module_parse(text, size, source, &module);

    if (!error)
        error = dotrt_module_program(module, &selection, program);
    dotrt_module_release(module);
    return error;
}

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text, *source;
    Py_ssize_t size;
    struct sizes bounds = {0};
    dotrt_program *program = NULL;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "s#s|O&", &text, &size, &source, to_sizes, &bounds))
        return NULL;

    WITHOUT_GIL(error = parse_with_bounds(text, (size_t)size, source, bounds, &program));
    PyMem_Free(bounds.items);
    return program_unless(error, program);
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    dotrt_program *program;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;

    WITHOUT_GIL(error = dotrt_program_load(path, &program));
    return program_unless(error, program);
}

static PyObject *as_json(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_program *program;
    dotrt_error *error;
    char *text = NULL;
    if (!to_program(capsule, &program))
        return NULL;

    WITHOUT_GIL(error = dotrt_program_print(program, DOTRT_FORMAT_JSON, &text));
    return text_unless(error, text);
}

static PyObject *ports_of_side(const dotrt_program *program, dotrt_side side) {
    Py_ssize_t count = (Py_ssize_t)dotrt_program_port_count(program, side);
    PyObject *list = PyList_New(count);

    for (Py_ssize_t i = 0; list && i < count; i++) {
        const dotrt_port *port = dotrt_program_port(program, side, (size_t)i);
        const dotrt_shape *shape = &port->shape;

        PyObject *item =
            Py_BuildValue("siNNi", port->name, (int)shape->type, tuple_of(shape->dims, shape->rank),
                          tuple_of(shape->strides, shape->rank), port->alias);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *ports(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_program *program;
    if (!to_program(capsule, &program))
        return NULL;

    PyObject *parameters = ports_of_side(program, DOTRT_PARAMETERS);
    return parameters ? Py_BuildValue("NN", parameters, ports_of_side(program, DOTRT_RESULTS))
                      : NULL;
}

static PyObject *bounds(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_program *program;
    PyObject *by_name = to_program(capsule, &program) ? PyDict_New() : NULL;

    for (size_t i = 0; by_name && dotrt_program_dimension(program, i); i++) {
        const dotrt_size *dimension = dotrt_program_dimension(program, i);
        PyObject *bound = PyLong_FromLongLong(dimension->value);

        if (!bound || PyDict_SetItemString(by_name, dimension->name, bound) != 0)
            Py_CLEAR(by_name);
        Py_XDECREF(bound);
    }
    return by_name;
}

static PyObject *specialize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_program *program, *specialized;
    dotrt_error *error;
    struct sizes sizes;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_program, &program, to_sizes, &sizes))
        return NULL;

    WITHOUT_GIL(error = dotrt_program_specialize(program, sizes.items, sizes.count, &specialized));
    PyMem_Free(sizes.items);
    return program_unless(error, specialized);
}

/* Returns one allocation: a pointer for each port, followed by the strides that they point to. */
static const int64_t **read_strides(const dotrt_program *program, dotrt_side side, PyObject *list) {
    size_t count = dotrt_program_port_count(program, side);
    const int64_t **table = PyMem_Calloc(count, sizeof *table + sizeof(int64_t[DOTRT_MAX_RANK]));
    if (!table) {
        PyErr_NoMemory();
        return NULL;
    }

    for (size_t i = 0; i < count; i++) {
        int64_t *strides = (int64_t *)(table + count) + i * DOTRT_MAX_RANK;
        PyObject *tuple = PyList_GetItem(list, (Py_ssize_t)i);
        int32_t rank;

        if (!tuple || !read_tuple(tuple, strides, &rank)) {
            PyMem_Free(table);
            return NULL;
        }
        table[i] = strides;
    }
    return table;
}

static PyObject *restride(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_program *program, *restrided = NULL;
    dotrt_error *error = NULL;
    PyObject *lists[2];
    if (!PyArg_ParseTuple(arguments, "O&OO", to_program, &program, &lists[0], &lists[1]))
        return NULL;

    const int64_t **parameters = read_strides(program, DOTRT_PARAMETERS, lists[0]);
    const int64_t **results = parameters ? read_strides(program, DOTRT_RESULTS, lists[1]) : NULL;
    bool is_read = results != NULL;

    if (is_read)
        WITHOUT_GIL(error = dotrt_program_restride(program, parameters, results, &restrided));
    PyMem_Free(parameters);
    PyMem_Free(results);
    return is_read ? program_unless(error, restrided) : NULL;
}

/* ---- Executables ---- */

static PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"",
                            "",
                            "solver",
                            "disable_passes",
                            "max_branches",
                            "max_workspace_bytes",
                            "allow_tf32",
                            "allow_fast_fp8",
                            "allow_atomics",
                            "reassociate",
                            "use_tuning",
                            "constants",
                            NULL};

    /* A framework may write to any array between calls, unseen by dotrt. So only the caller can
     * make a parameter constant. The numbers come as the bytes of an array. */
    dotrt_plan_options options = {sizeof options, .ignore_marked_constants = 1};
    dotrt_program *program;
    dotrt_device *device = NULL;
    dotrt_plan *plan;
    dotrt_error *error;
    PyObject *target;
    Py_ssize_t max_workspace_bytes, constant_bytes;
    const char *constants;

    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O&OzzInpppppy#", names, to_program, &program, &target,
            &options.solver, &options.disable_passes, &options.max_branches, &max_workspace_bytes,
            &options.allow_tf32, &options.allow_fast_fp8, &options.allow_atomics,
            &options.reassociate, &options.use_tuning, &constants, &constant_bytes))
        return NULL;

    if (PyUnicode_Check(target) ? !(options.target = PyUnicode_AsUTF8AndSize(target, NULL))
                                : !to_device(target, &device))
        return NULL;

    options.constants = (const void *)constants;
    options.constant_count = (size_t)constant_bytes / sizeof *options.constants;
    options.max_workspace_bytes = (size_t)max_workspace_bytes;
    WITHOUT_GIL(error = dotrt_plan_create(program, device, &options, &plan));
    return succeeded(error) ? wrap(PLAN, plan, NULL) : NULL;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_plan *plan;
    dotrt_device *device;
    dotrt_executable *executable;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_plan, &plan, to_device, &device))
        return NULL;

    WITHOUT_GIL(error = dotrt_executable_create(plan, device, NULL, &executable));
    return succeeded(error) ? wrap(EXECUTABLE, executable, NULL) : NULL;
}

static PyObject *needs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_executable *executable;
    if (!to_executable(capsule, &executable))
        return NULL;

    return Py_BuildValue("nn",
                         (Py_ssize_t)dotrt_plan_thunk_count(dotrt_executable_plan(executable)),
                         (Py_ssize_t)dotrt_executable_workspace_bytes(executable));
}

static PyObject *has_conditions(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_plan *plan;
    bool has = false;
    if (!to_plan(capsule, &plan))
        return NULL;

    for (size_t i = 0; !has && i < dotrt_plan_thunk_count(plan); i++) {
        dotrt_thunk thunk = {.size = sizeof thunk};
        if (!succeeded(dotrt_plan_thunk(plan, i, &thunk)))
            return NULL;
        has = strcmp(thunk.kind, "while") == 0 || strcmp(thunk.kind, "case") == 0;
    }
    return PyBool_FromLong(has);
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_executable *executable;
    const char *path;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "O&y", to_executable, &executable, &path))
        return NULL;

    WITHOUT_GIL(error = dotrt_executable_save(executable, path));
    return none_unless(error);
}

static dotrt_error *explain_at(const dotrt_plan *plan, struct sizes sizes, char **text) {
    dotrt_plan *specialized = NULL;
    dotrt_error *error =
        sizes.count ? dotrt_plan_specialize(plan, sizes.items, sizes.count, &specialized) : NULL;

    if (!error)
        error = dotrt_plan_explain(specialized ? specialized : plan, DOTRT_EXPLAIN_TEXT, text);
    dotrt_plan_release(specialized);
    return error;
}

static PyObject *explain(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_plan *plan;
    dotrt_error *error;
    struct sizes sizes;
    char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_plan, &plan, to_sizes, &sizes))
        return NULL;

    WITHOUT_GIL(error = explain_at(plan, sizes, &text));
    PyMem_Free(sizes.items);
    return text_unless(error, text);
}

PyMethodDef program_methods[] = {
    {"parse", parse, METH_VARARGS},
    {"load", load, METH_VARARGS},
    {"as_json", as_json, METH_O},
    {"ports", ports, METH_O},
    {"bounds", bounds, METH_O},
    {"specialize", specialize, METH_VARARGS},
    {"restride", restride, METH_VARARGS},
    {"plan", (PyCFunction)(void (*)(void))create_plan, METH_VARARGS | METH_KEYWORDS},
    {"has_conditions", has_conditions, METH_O},
    {"prepare", prepare, METH_VARARGS},
    {"needs", needs, METH_O},
    {"save", save, METH_VARARGS},
    {"explain", explain, METH_VARARGS},
    {NULL},
};
