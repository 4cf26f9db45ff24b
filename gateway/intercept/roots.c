#include "gateway/intercept/roots.h"

#include "base/thread.h"
#include "gateway/intercept/certificate.h"
#include "gateway/intercept/encodings.h"

#define BUNDLE_BYTES_MAX (16 * MIB)
#define READ_BYTES (256 * KIB)

DEFINE_AUTO(X509_STORE_CTX *, X509_STORE_CTX_free)

struct roots {
    X509_STORE *own;
    int bundle;
    pthread_mutex_t mutex; /* for `system` */
    X509_STORE *system;
};

struct error *roots_new(const char *pem, int bundle, struct roots **result)
{
    AUTO(roots_free) struct roots *roots = malloc(sizeof(*roots));
    if (!roots)
        return error_no_memory();
    *roots = (struct roots){X509_STORE_new(), bundle, PTHREAD_MUTEX_INITIALIZER};
    if (!roots->own)
        return error_no_memory();
    if (pem && *pem)
        TRY(error_wrap(certificates_trust(roots->own, text_span(pem)), "read the servers' roots"));
    *result = TAKE(roots);
    return NULL;
}

void roots_free(struct roots *roots)
{
    if (!roots)
        return;
    X509_STORE_free(roots->own);
    X509_STORE_free(roots->system);
    free(roots);
}

/* NULL if there is none, or none now: the next connection tries again. */
static X509_STORE *system_store(struct roots *roots)
{
    HOLD(&roots->mutex);
    if (roots->system || roots->bundle < 0)
        return roots->system;
    AUTO_BUFFER struct buffer pem = {0};
    for (ssize_t count = 1; count > 0 && pem.size < BUNDLE_BYTES_MAX; pem.size += count) {
        uint8_t *room = buffer_reserve(&pem, READ_BYTES);
        if (!room || (count = pread(roots->bundle, room, READ_BYTES, (off_t)pem.size)) < 0)
            return NULL;
    }
    /* The certificates before a broken one still count. */
    if ((roots->system = X509_STORE_new()))
        error_free(certificates_trust(roots->system, buffer_span(&pem)));
    return roots->system;
}

static int verify_with(X509_STORE *store, X509_STORE_CTX *request)
{
    AUTO(X509_STORE_CTX_free) X509_STORE_CTX *attempt = X509_STORE_CTX_new();
    if (!attempt ||
        !X509_STORE_CTX_init(attempt, store, X509_STORE_CTX_get0_cert(request),
                             X509_STORE_CTX_get0_untrusted(request)) ||
        !X509_VERIFY_PARAM_set1(X509_STORE_CTX_get0_param(attempt),
                                X509_STORE_CTX_get0_param(request)))
        return X509_V_ERR_OUT_OF_MEM;
    if (X509_verify_cert(attempt) == 1)
        return X509_V_OK;
    int reason = X509_STORE_CTX_get_error(attempt);
    return reason == X509_V_OK ? X509_V_ERR_UNSPECIFIED : reason;
}

static bool lacks_root(int reason)
{
    return reason == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT ||
           reason == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
           reason == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT ||
           reason == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN;
}

int roots_verify(struct roots *roots, X509_STORE_CTX *request)
{
    int reason = verify_with(roots->own, request);
    X509_STORE *system = lacks_root(reason) ? system_store(roots) : NULL;
    return system ? verify_with(system, request) : reason;
}
