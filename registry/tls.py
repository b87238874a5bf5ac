"""The TLS settings of every connection that the client or the server opens."""

import ssl


def tls_context() -> ssl.SSLContext:
    """Trust the system's authorities, or those of SSL_CERT_FILE and SSL_CERT_DIR."""
    context = ssl.create_default_context()
    # Python 3.13 sets this, and so refuses a company's CA without `keyUsage`, which curl accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
