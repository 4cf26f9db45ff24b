#include "gateway/intercept/authority.h"

#include <openssl/pem.h>

#include "gateway/intercept/certificate.h"

/* With `key` NULL, the certificate alone. */
static struct error *write_pem(X509 *certificate, EVP_PKEY *key, char **pem)
{
    AUTO(BIO_free) BIO *text = BIO_new(BIO_s_mem());
    if (!text || !PEM_write_bio_X509(text, certificate) ||
        (key && !PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL)))
        return openssl_error("write the authority");
    char *data;
    long size = BIO_get_mem_data(text, &data);
    *pem = strndup(data, size);
    return *pem ? NULL : error_no_memory();
}

struct error *authority_create(char **authority)
{
    AUTO_IDENTITY struct identity identity = {0};
    TRY(key_create(&identity.key));
    TRY(certificate_for_authority(identity.key, &identity.certificate));
    return write_pem(identity.certificate, identity.key, authority);
}

struct error *authority_certificate(const char *authority, char **certificate)
{
    AUTO_IDENTITY struct identity identity = {0};
    TRY(identity_read(authority, &identity));
    return write_pem(identity.certificate, NULL, certificate);
}

struct error *authority_check_roots(const char *pem)
{
    AUTO(X509_STORE_free) X509_STORE *store = X509_STORE_new();
    if (!store)
        return error_no_memory();
    return certificates_trust(store, (struct span){(const uint8_t *)pem, strlen(pem)});
}
