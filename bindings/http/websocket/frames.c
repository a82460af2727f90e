/* frames.c: see frames.h. */
#include "frames.h"

/* Text and codes */

/* The ranges leave out long forms, surrogates, and what lies past U+10FFFF. */
static bool begin_character(gmprt_ws_utf8 *state, uint8_t byte) {
  state->left = byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : 1;
  state->low = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
  state->high = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
  return byte >= 0xC2 && byte <= 0xF4;
}

static bool continues_text(gmprt_ws_utf8 *state, const uint8_t *bytes, size_t size) {
  gmprt_ws_utf8 at = *state;
  for (size_t i = 0; i < size; i++) {
    if (at.left > 0) {
      if (bytes[i] < at.low || bytes[i] > at.high)
        return false;
      at = (gmprt_ws_utf8){at.left - 1, 0x80, 0xBF};
    } else if (bytes[i] >= 0x80 && !begin_character(&at, bytes[i])) {
      return false;
    }
  }
  *state = at;
  return true;
}

bool gmprt_ws_is_text(const void *bytes, size_t size) {
  gmprt_ws_utf8 state = {0};
  return continues_text(&state, bytes, size) && state.left == 0;
}

bool gmprt_ws_is_code(int64_t code) {
  return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
         (code >= 3000 && code <= 4999);
}

/* Decoding. A function that returns an int gives the code with which the input ends, or 0. */

typedef struct gmprt_ws_frame {
  wslay_frame_context_ptr context;
  const uint8_t *input; /* What wslay has yet to be given, during a call. */
  size_t input_size;
  const uint8_t *given_end; /* In wslay's buffer: the end of what it has been given. */
  bool is_between;          /* It holds no byte of the next frame. */
  uint64_t received;        /* Of this frame's payload. */
  uint8_t control[GMPRT_WS_MOST_CONTROL];
} gmprt_ws_frame;

typedef uint64_t message_word; /* Twice the size, plus 1 if it is binary. */

static ssize_t give_input(uint8_t *buffer, size_t size, int flags, void *argument) {
  (void)flags;
  gmprt_ws_frame *frame = argument;
  size = size < frame->input_size ? size : frame->input_size;
  if (size == 0)
    return -1;
  memcpy(buffer, frame->input, size);
  frame->input += size;
  frame->input_size -= size;
  frame->given_end = buffer + size;
  frame->is_between = false;
  return (ssize_t)size;
}

static void free_frame(gmprt_ws_decoder *decoder) {
  if (decoder->frame)
    wslay_frame_context_free(decoder->frame->context);
  free(decoder->frame);
  decoder->frame = NULL;
}

static bool make_frame(gmprt_ws_decoder *decoder) {
  static const struct wslay_frame_callbacks callbacks = {.recv_callback = give_input};
  gmprt_ws_frame *frame = decoder->frame = malloc(sizeof *frame);
  if (!frame)
    return false;
  *frame = (gmprt_ws_frame){0};
  return wslay_frame_context_init(&frame->context, &callbacks, frame) == 0;
}

static int take_close(gmprt_ws_decoder *decoder, const uint8_t *bytes, size_t size) {
  int code = size >= 2 ? bytes[0] << 8 | bytes[1] : WSLAY_CODE_NO_STATUS_RCVD;
  if (size == 1 || (size >= 2 && !gmprt_ws_is_code(code)))
    return WSLAY_CODE_PROTOCOL_ERROR;
  if (size > 2 && !gmprt_ws_is_text(bytes + 2, size - 2))
    return WSLAY_CODE_INVALID_FRAME_PAYLOAD_DATA;
  if (size > 2 && (decoder->reason = calloc(1, size - 1)))
    memcpy(decoder->reason, bytes + 2, size - 2);
  return code;
}

/* wslay has seen to it that the payload fits. */
static int take_control(gmprt_ws_decoder *decoder, const struct wslay_frame_iocb *piece,
                        gmprt_ws_on_ping *on_ping, void *context) {
  gmprt_ws_frame *frame = decoder->frame;
  if (piece->opcode > WSLAY_PONG)
    return WSLAY_CODE_PROTOCOL_ERROR;
  memcpy(frame->control + frame->received, piece->data, piece->data_length);
  if (frame->received + piece->data_length < piece->payload_length)
    return 0;
  if (piece->opcode == WSLAY_CONNECTION_CLOSE)
    return take_close(decoder, frame->control, piece->payload_length);
  if (piece->opcode == WSLAY_PING)
    on_ping(context, frame->control, piece->payload_length);
  return 0;
}

/* Of the message that is part-way in. */
static size_t size_so_far(const gmprt_ws_decoder *decoder) {
  return gmprt_buffer_length(&decoder->inbox) - decoder->whole - sizeof(message_word);
}

static int begin_data_frame(gmprt_ws_decoder *decoder, const struct wslay_frame_iocb *piece) {
  bool continues = piece->opcode == WSLAY_CONTINUATION_FRAME;
  if (piece->opcode > WSLAY_BINARY_FRAME || continues != (decoder->opcode != 0))
    return WSLAY_CODE_PROTOCOL_ERROR;
  if (!continues) {
    if (!gmprt_buffer_append(&decoder->inbox, &(message_word){0}, sizeof(message_word)))
      return WSLAY_CODE_INTERNAL_SERVER_ERROR;
    decoder->opcode = piece->opcode;
  }
  bool fits = piece->payload_length <= decoder->max_message - size_so_far(decoder);
  return fits ? 0 : WSLAY_CODE_MESSAGE_TOO_BIG;
}

static int end_message(gmprt_ws_decoder *decoder) {
  if (decoder->utf8.left > 0)
    return WSLAY_CODE_INVALID_FRAME_PAYLOAD_DATA;
  gmprt_buffer *inbox = &decoder->inbox;
  message_word word = 2 * size_so_far(decoder) + (decoder->opcode == WSLAY_BINARY_FRAME);
  memcpy(inbox->bytes + inbox->start + decoder->whole, &word, sizeof word);
  decoder->whole = gmprt_buffer_length(inbox);
  decoder->opcode = 0;
  return 0;
}

static int take_data(gmprt_ws_decoder *decoder, const struct wslay_frame_iocb *piece) {
  uint64_t received = decoder->frame->received;
  int code = received == 0 ? begin_data_frame(decoder, piece) : 0;
  if (code)
    return code;
  if (decoder->opcode == WSLAY_TEXT_FRAME &&
      !continues_text(&decoder->utf8, piece->data, piece->data_length))
    return WSLAY_CODE_INVALID_FRAME_PAYLOAD_DATA;
  if (!gmprt_buffer_append(&decoder->inbox, piece->data, piece->data_length))
    return WSLAY_CODE_INTERNAL_SERVER_ERROR;
  bool is_last = piece->fin && received + piece->data_length == piece->payload_length;
  return is_last ? end_message(decoder) : 0;
}

/* A piece is empty only if its frame is. */
static int take_piece(gmprt_ws_decoder *decoder, const struct wslay_frame_iocb *piece,
                      gmprt_ws_on_ping *on_ping, void *context) {
  gmprt_ws_frame *frame = decoder->frame;
  if (piece->rsv || piece->mask != decoder->is_server)
    return WSLAY_CODE_PROTOCOL_ERROR;
  int code = wslay_is_ctrl_frame(piece->opcode) ? take_control(decoder, piece, on_ping, context)
                                                : take_data(decoder, piece);
  frame->received += piece->data_length;
  if (frame->received == piece->payload_length) {
    frame->received = 0;
    frame->is_between = piece->data + piece->data_length == frame->given_end;
  }
  return code;
}

static int take_input(gmprt_ws_decoder *decoder, gmprt_ws_on_ping *on_ping, void *context) {
  for (;;) {
    struct wslay_frame_iocb piece;
    ssize_t result = wslay_frame_recv(decoder->frame->context, &piece);
    if (result == WSLAY_ERR_WANT_READ && decoder->frame->input_size == 0)
      return 0;
    if (result == WSLAY_ERR_WANT_READ)
      continue;
    int code =
        result < 0 ? WSLAY_CODE_PROTOCOL_ERROR : take_piece(decoder, &piece, on_ping, context);
    if (code)
      return code;
  }
}

void gmprt_ws_decode(gmprt_ws_decoder *decoder, const void *bytes, size_t size,
                     gmprt_ws_on_ping *on_ping, void *context) {
  if (decoder->end || size == 0)
    return;
  if (decoder->frame || make_frame(decoder)) {
    decoder->frame->input = bytes;
    decoder->frame->input_size = size;
    decoder->end = (uint16_t)take_input(decoder, on_ping, context);
  } else {
    decoder->end = WSLAY_CODE_INTERNAL_SERVER_ERROR;
  }
  if (decoder->end || decoder->frame->is_between)
    free_frame(decoder);
}

bool gmprt_ws_peek(const gmprt_ws_decoder *decoder, gmprt_ws_message *message) {
  if (decoder->whole == 0)
    return false;
  message_word word;
  const char *front = decoder->inbox.bytes + decoder->inbox.start;
  memcpy(&word, front, sizeof word);
  *message = (gmprt_ws_message){front + sizeof word, word / 2, word % 2};
  return true;
}

void gmprt_ws_drop(gmprt_ws_decoder *decoder) {
  gmprt_ws_message message;
  if (!gmprt_ws_peek(decoder, &message))
    return;
  decoder->inbox.start += sizeof(message_word) + message.size;
  decoder->whole -= sizeof(message_word) + message.size;
  if (gmprt_buffer_length(&decoder->inbox) == 0)
    gmprt_buffer_free(&decoder->inbox);
}

void gmprt_ws_decoder_free(gmprt_ws_decoder *decoder) {
  free_frame(decoder);
  free(decoder->reason);
  gmprt_buffer_free(&decoder->inbox);
}

/* Encoding */

enum { LONGEST_HEADER = 14 };

typedef struct encoding {
  gmprt_buffer *out;
  const uint8_t *mask;
} encoding;

/* There is room. */
static ssize_t take_output(const uint8_t *bytes, size_t size, int flags, void *argument) {
  (void)flags;
  gmprt_buffer_append(((encoding *)argument)->out, bytes, size);
  return (ssize_t)size;
}

static int give_mask(uint8_t *buffer, size_t size, void *argument) {
  memcpy(buffer, ((encoding *)argument)->mask, size);
  return 0;
}

bool gmprt_ws_encode(gmprt_buffer *out, enum wslay_opcode opcode, const void *bytes, size_t size,
                     const uint8_t mask[4]) {
  static const struct wslay_frame_callbacks callbacks = {.send_callback = take_output,
                                                         .genmask_callback = give_mask};
  encoding self = {out, mask};
  wslay_frame_context_ptr context;
  if (!gmprt_buffer_reserve(out, size + LONGEST_HEADER, SIZE_MAX) ||
      wslay_frame_context_init(&context, &callbacks, &self) != 0)
    return false;
  struct wslay_frame_iocb frame = {.fin = 1,
                                   .opcode = (uint8_t)opcode,
                                   .payload_length = size,
                                   .mask = mask != NULL,
                                   .data = bytes,
                                   .data_length = size};
  wslay_frame_send(context, &frame);
  wslay_frame_context_free(context);
  return true;
}
