from gateway.consumers.agent import AgentConsumer


class BudgetsConsumer(AgentConsumer):
    pass
