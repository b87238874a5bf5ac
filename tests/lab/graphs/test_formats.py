import pytest

from registry.lab.models.structured_output import schema_violation


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2027-02-28", "2027-02-30"),
        ("date-time", "2027-02-28T10:00:00.5Z", "2027-02-28"),
        ("date-time", "2027-02-28t10:00:00+01:00", "2027-02-30T10:00:00Z"),
        ("email", "ada@example.com", "Ada"),
        ("ipv4", "127.0.0.1", "localhost"),
        ("ipv6", "::1", "127.0.0.1"),
        ("uri", "https://example.com/a?b#c", "see https://example.com"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
def test_a_contract_holds_a_text_to_its_format(name, good, bad):
    schema = {"format": name}
    assert schema_violation(good, schema) is schema_violation(None, schema) is None
    assert name in schema_violation(bad, schema)
