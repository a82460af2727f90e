/* intrin.h: the one intrinsic that gmp's headers use, as MSVC declares it. */
#ifdef __cplusplus
extern "C"
#endif
    void *
    _InterlockedCompareExchangePointer(void *volatile *place, void *value, void *expected);
