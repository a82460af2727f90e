/* command_line.h: which program a command names, and the one string that has its arguments. */
#ifndef GMPRT_PLATFORM_WINDOWS_COMMAND_LINE_H
#define GMPRT_PLATFORM_WINDOWS_COMMAND_LINE_H

#include "platform/process.h"

/* Each buffer gets a string with its terminator. The caller frees them, whatever the result. */
gmprt_status gmprt_command_line(const gmprt_command *command, gmprt_buffer *program,
                                gmprt_buffer *line);

#endif
