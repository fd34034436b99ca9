/* Compresses one JPEG picture after another, and drops the result. */
#include "judged.h"

#include <jpeglib.h>

enum {
    WIDTH = 1024,
    HEIGHT = 8000
};

static struct jpeg_compress_struct jpeg;
static unsigned char pixels[WIDTH * 3 + 64];

static FRAME void rewind_output(j_compress_ptr compressor)
{
    static unsigned char output[1 << 16];
    compressor->dest->next_output_byte = output;
    compressor->dest->free_in_buffer = sizeof(output);
}

static FRAME boolean drop_output(j_compress_ptr compressor)
{
    rewind_output(compressor);
    return TRUE;
}

FRAME void begin_picture(void)
{
    jpeg_abort_compress(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
}

void prepare(void)
{
    static struct jpeg_error_mgr errors;
    static struct jpeg_destination_mgr output = {.init_destination = rewind_output,
                                                 .empty_output_buffer = drop_output};
    for (size_t i = 0; i < sizeof(pixels); i++)
        pixels[i] = i * i >> 7;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg.dest = &output;
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        begin_picture();
        for (int y = 0; y < HEIGHT; y++)
            jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels + y % 64}, 1);
    }
}
