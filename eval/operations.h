/* Gives 0 once it has done `mode` so many times, 1 if a call failed, and 2 for an unknown mode. */
int operations(const char *mode, long count);
