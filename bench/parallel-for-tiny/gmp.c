#include "loop.h"

int main(void) { return loop_main(true, LOOP_TINY_STEPS); }
