"""Signal receivers that update webhooks when a tenant or a person is restored, or a token is rotated."""

from django.dispatch import receiver

from portal.notifications.models import Webhook
from tenants.models import Tenant, Token, User
from tenants.signals import restored, rotated


@receiver(restored, sender=Tenant)
def delete_a_tenants_old_webhooks(instance: Tenant, **_: object) -> None:
    Webhook.objects.filter(tenant=instance).delete()


@receiver(restored, sender=User)
def end_a_persons_old_webhooks(instance: User, **_: object) -> None:
    Webhook.objects.filter(user=instance).delete()
    Webhook.objects.filter(sponsor=instance).update(sponsor=None, token=None)


@receiver(rotated)
def pass_webhooks_on(instance: Token, successor: Token, **_: object) -> None:
    Webhook.objects.filter(token=instance).update(token=successor)
