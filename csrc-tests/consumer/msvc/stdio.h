/* stdio.h: the little of MSVC's own header that lauxlib.h needs. */
typedef struct file FILE;
