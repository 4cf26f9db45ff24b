#include "gateway/intercept/authority.h"

#include <openssl/x509v3.h>

#include "base/text.h"
#include "gateway/intercept/certificate.h"
#include "tests/unit/unit.h"

#define LABEL "a123456789b123456789c123456789d123456789"

static int verify(const struct identity *authority, X509 *leaf, const char *host, time_t when)
{
    AUTO(X509_STORE_free) X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    ck_assert(X509_STORE_add_cert(store, authority->certificate));
    ck_assert(X509_STORE_CTX_init(context, store, leaf, NULL));
    ck_assert(X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER));
    X509_VERIFY_PARAM *parameters = X509_STORE_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_flags(parameters, X509_V_FLAG_X509_STRICT);
    X509_VERIFY_PARAM_set_hostflags(parameters, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    X509_VERIFY_PARAM_set1_host(parameters, host, 0);
    X509_VERIFY_PARAM_set_time(parameters, when);
    X509_verify_cert(context);
    int verdict = X509_STORE_CTX_get_error(context);
    X509_STORE_CTX_free(context);
    return verdict;
}

TEST(a_leaf_passes_strict_checks_for_its_host_alone_from_a_day_ago)
{
    static const char *const hosts[] = {"example.com", LABEL "." LABEL ".example.com"};
    AUTO_FREE char *pem = NULL;
    AUTO_IDENTITY struct identity authority = {0};
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    assert_ok(authority_create(&pem));
    assert_ok(identity_read(pem, &authority));
    assert_ok(key_create(&key));
    time_t now = time(NULL);
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        AUTO(X509_free) X509 *leaf = NULL, *twin = NULL;
        assert_ok(certificate_for_host(&authority, hosts[i], key, &leaf));
        assert_ok(certificate_for_host(&authority, hosts[i], key, &twin));
        ck_assert_int_eq(verify(&authority, leaf, hosts[i], now), X509_V_OK);
        ck_assert_int_eq(verify(&authority, leaf, hosts[i], now - DAY_SECONDS + 600), X509_V_OK);
        ck_assert_int_eq(verify(&authority, leaf, hosts[i], now + 91 * DAY_SECONDS),
                         X509_V_ERR_CERT_HAS_EXPIRED);
        ck_assert_int_eq(verify(&authority, leaf, "www.example.com", now),
                         X509_V_ERR_HOSTNAME_MISMATCH);
        ck_assert(ASN1_INTEGER_cmp(X509_get0_serialNumber(leaf), X509_get0_serialNumber(twin)));
    }
}
END_TEST

TEST(the_certificate_comes_without_the_key)
{
    AUTO_FREE char *pem = NULL, *certificate = NULL;
    assert_ok(authority_create(&pem));
    assert_ok(authority_certificate(pem, &certificate));
    ck_assert_ptr_eq(text_after(pem, certificate), strstr(pem, "-----BEGIN PRIVATE KEY-----"));
    ck_assert_ptr_null(strstr(certificate, "KEY-----"));
    assert_fails(authority_certificate(certificate, &pem), "read the authority's key");
}
END_TEST

TEST(roots_must_hold_a_certificate_and_no_broken_one)
{
    AUTO_FREE char *pem = NULL, *one = NULL;
    assert_ok(authority_create(&pem));
    assert_ok(authority_certificate(pem, &one));
    AUTO_FREE char *two = text_format("# first\n%s\n# second\n%s\n", one, one);
    AUTO_FREE char *cut = text_format("%s%.200s", one, one);
    assert_ok(authority_check_roots(two));
    assert_fails(authority_check_roots(cut), "certificate 2 is broken");
    assert_fails(authority_check_roots(""), "found no certificate");
    assert_fails(authority_check_roots(text_after(pem, one)), "found no certificate");
}
END_TEST
