// Runs the commands that arrive on this descriptor.
_Noreturn void serve(int host);
