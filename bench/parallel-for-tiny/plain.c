#include "loop.h"

int main(void) { return loop_main(false, LOOP_TINY_STEPS); }
