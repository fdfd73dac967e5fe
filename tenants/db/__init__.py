"""Extensions to Django's ORM that the models use. They import nothing else of Fairway's."""
