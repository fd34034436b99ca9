/* Runs OpenSSL's hand-written assembly, which moves the stack pointer in ways no compiler does. */
#include <openssl/bn.h>
#include <openssl/evp.h>

#include "workload.h"

static unsigned char data[1 << 16];

static FRAME void exercise(const char *name, int ms)
{
    static const unsigned char key[64];
    const EVP_MD *digest = EVP_get_digestbyname(name);
    const EVP_CIPHER *cipher = EVP_get_cipherbyname(name);
    EVP_CIPHER_CTX *state = EVP_CIPHER_CTX_new();
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *prime = BN_get_rfc3526_prime_2048(NULL);
    BIGNUM *base = BN_get_rfc3526_prime_1536(NULL);
    BIGNUM *power = BN_new();
    int size;
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        if (digest) {
            CHECK(EVP_Digest(data, sizeof(data), data, NULL, digest, NULL));
        } else if (cipher) {
            CHECK(EVP_EncryptInit(state, cipher, key, key));
            CHECK(EVP_EncryptUpdate(state, data, &size, data, sizeof(data)));
        } else {
            CHECK(strcmp(name, "modexp") == 0);
            CHECK(BN_mod_exp_mont_consttime(power, base, base, prime, scratch, NULL));
        }
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    exercise(argv[1], atoi(argv[2]));
    return 0;
}
