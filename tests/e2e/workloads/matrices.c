/* Multiplies matrices with a BLAS. */
#include "judged.h"

enum {
    SIZE = 300,
    ROW_MAJOR = 101,
    AS_IT_IS = 111
};

void cblas_dgemm(int order, int a_form, int b_form, int m, int n, int k, double alpha,
                 const double *a, int a_stride, const double *b, int b_stride, double beta,
                 double *c, int c_stride);

FRAME void work(int ms)
{
    static double a[SIZE * SIZE], b[SIZE * SIZE], product[SIZE * SIZE];
    long long deadline = cpu_deadline(ms);
    do {
        cblas_dgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, SIZE, SIZE, SIZE, 1, a, SIZE, b, SIZE, 0,
                    product, SIZE);
    } while (before(deadline));
}

/* The first product allocates the library's buffers. */
void prepare(void)
{
    work(0);
}
