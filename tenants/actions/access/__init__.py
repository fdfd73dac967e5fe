"""The actions on who may do what: accounts, passwords, roles, API tokens and single sign-on."""
