"""IAM authentication to Amazon MSK: a signed URL, sent as a SASL/OAUTHBEARER token."""

from typing import Any

from stream_psi.errors import InputError


class TokenError(Exception):
    """No token could be signed. The message holds no secret."""


def create_msk_settings(region: str) -> dict[str, Any]:
    """Return librdkafka's settings for a cluster in the AWS `region`.

    Raises:
        InputError: The extra is not installed.
        TokenError: There are no AWS credentials.
    """
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise InputError(
            "kafka.msk_iam_region needs an extra; run pip install '.[msk]' in the checkout"
        ) from None

    def create_token(_oauth_config: str = "") -> tuple[str, float]:
        token, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
        return token, expiry_ms / 1000

    # The client would discard the callback's exception, and fail 10 s later without a cause.
    try:
        create_token()
    except AttributeError:  # The signer does not check that it has found credentials.
        raise TokenError("no AWS credentials were found") from None
    except Exception as error:
        raise TokenError(f"AWS credentials cannot be loaded ({type(error).__name__})") from None
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": create_token,  # librdkafka calls it again before the token expires.
    }
