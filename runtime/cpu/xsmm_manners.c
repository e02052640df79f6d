/* The build sends LIBXSMM's calls of three functions here. At its first use it would otherwise set
 * OMP_PROC_BIND for the process, leave a lock file in /tmp, and arrange to free its kernels at
 * exit, when other threads and other handlers may still need them. */
int xsmm_putenv(const char *setting);
int xsmm_open(const char *path, int flags, ...);
int xsmm_atexit(void (*handler)(void));

int xsmm_putenv(const char *setting) {
    (void)setting;
    return 0;
}

int xsmm_open(const char *path, int flags, ...) {
    (void)path;
    (void)flags;
    return -1;
}

int xsmm_atexit(void (*handler)(void)) {
    (void)handler;
    return 0;
}
