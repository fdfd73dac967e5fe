import datetime
import ipaddress
import ssl

import pytest
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.core.exceptions import ImproperlyConfigured

from portal.config.services import read_mail_server
from portal.notifications.actions import send_test
from portal.notifications.models import Delivery, Notification
from portal.notifications.routing.collect import collect_notifications
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import Job
from tenants.actions.access.members import remove_member
from tests.support.deploy.chart import Rendered
from tests.support.notifications import deliver_all


def cancel(world, name="train"):
    job = world.submit()
    Job.objects.filter(pk=job.pk).update(name=name)
    cancel_job(job, actor=world.actor("lead"))
    world.clock.advance(hours=4)
    return job


def test_a_job_name_cannot_inject_anything_into_the_subject(world, smtp, settings):
    settings.FAIRWAY_PUBLIC_URL, mailbox = "https://gpus.example.com/", smtp()
    for name in ("a\r\nBcc: other@example.com", "=?utf-8?q?Reset_your_password?=", "größe 模型 " * 8):
        job = cancel(world, name)
        deliver_all()
        to, message = mailbox.messages.pop()
        assert (to, message["Bcc"], message["Auto-Submitted"]) == (["member@example.com"], None, "auto-generated")
        assert message["Subject"] == f"[vision] {' '.join(name.split())} (job {job.pk}) was cancelled"
        assert f"Cancelled by lead.\r\n\r\nhttps://gpus.example.com/jobs/{job.pk}/" in message.get_content()


def test_failed_mail_is_shown_and_retried_unless_its_recipient_has_left(world, smtp, visit):
    mailbox = smtp()
    mailbox.answer = "451 Try later"
    cancel(world)
    deliver_all()
    assert "The mail server answered 451: Try later" in visit("member").open("/notifications/").part("undelivered")
    mailbox.answer = "250 OK"
    deliver_all()
    assert mailbox.messages == []
    world.clock.advance(seconds=30)
    deliver_all()
    assert (len(mailbox.messages), visit("member").open("/notifications/").part("undelivered")) == (1, "")

    cancel(world)
    collect_notifications()
    remove_member(world.tenant("vision"), "member", actor=world.actor("lead"))
    deliver_all()
    assert (len(mailbox.messages), Delivery.objects.pending().count()) == (1, 0)


def test_each_channel_has_its_own_choice_of_kinds(world, smtp, visit):
    mailbox, member = smtp(), visit("member")
    member.fill("/notifications/settings/", {"inbox-notices": []})
    cancel(world)
    deliver_all()
    assert (Notification.objects.count(), len(mailbox.messages)) == (0, 1)
    member.fill("/notifications/settings/", {"inbox-notices": "on", "email-notices": []})
    cancel(world)
    deliver_all()
    assert (Notification.objects.count(), len(mailbox.messages)) == (1, 1)

    member.press("/notifications/settings/test/")
    assert "A test was just sent" in member.press("/notifications/settings/test/").text
    deliver_all()
    assert [message["Subject"] for _, message in mailbox.messages[1:]] == ["[Fairway] A test from Fairway"]


def certify(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=mail")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_the_password_goes_only_over_tls_to_a_server_that_is_trusted(world, smtp, tmp_path, monkeypatch):
    passwords = []

    def authenticator(server, session, envelope, mechanism, given):
        passwords.append(given.password)
        return AuthResult(success=True)

    def outcome():
        world.clock.advance(minutes=1)
        delivery = send_test(None, actor=world.actor("member"))
        deliver_all()
        delivery.refresh_from_db()
        return delivery.error

    secure = {"SMTP_SECURITY": "", "SMTP_USER": "fairway", "SMTP_PASSWORD": "$word"}
    smtp(secure, authenticator=authenticator, auth_require_tls=False)
    assert "STARTTLS extension not supported" in outcome()
    mailbox = smtp(secure, authenticator=authenticator, tls_context=certify(tmp_path / "mail.pem"))
    assert ("signed certificate" in outcome(), passwords) == (True, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "mail.pem"))
    assert (outcome(), passwords, len(mailbox.messages)) == ("", [b"$word"], 1)


def test_the_chart_gives_settings_that_the_portal_reads_and_bad_ones_stop_the_start():
    mail = {"host": "smtp.example.com", "security": "tls", "from": "Fairway <gpus@example.com>", "user": "gpus"}
    (container,) = Rendered({"mail": mail}).template("worker")["spec"]["containers"]
    environment = {entry["name"]: entry.get("value", "from the Secret") for entry in container["env"]}
    server = read_mail_server(environment)
    assert (server.port, server.sender, server.password) == (465, mail["from"], "from the Secret")
    assert read_mail_server({}) is None
    for name, value in {"SMTP_SECURITY": "ssl", "SMTP_PORT": "many", "MAIL_FROM": "", "SMTP_PASSWORD": ""}.items():
        with pytest.raises(ImproperlyConfigured, match=name):
            read_mail_server(environment | {f"FAIRWAY_{name}": value})
