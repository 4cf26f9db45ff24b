def check_answer(method, route, answer):
    pass
