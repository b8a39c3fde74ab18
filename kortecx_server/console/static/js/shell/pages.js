import { AgentsPage } from "../pages/agents.js";
import { AlertsPage } from "../pages/alerts.js";
import { ApprovalsPage } from "../pages/approvals.js";
import { ExperimentsPage } from "../pages/experiments.js";
import { RunsPage } from "../pages/runs.js";
import { UsagePage } from "../pages/usage.js";
import { WorkflowsPage } from "../pages/workflows.js";

export const PAGES = [
  { id: "runs", title: "Runs", icon: "List", view: RunsPage },
  { id: "agents", title: "Agents", icon: "Bot", view: AgentsPage },
  { id: "workflows", title: "Workflows", icon: "Workflow", view: WorkflowsPage },
  { id: "experiments", title: "Experiments", icon: "FlaskConical", view: ExperimentsPage },
  { id: "approvals", title: "Approvals", icon: "ShieldCheck", view: ApprovalsPage },
  { id: "alerts", title: "Alerts", icon: "TriangleAlert", view: AlertsPage },
  { id: "usage", title: "Usage", icon: "ChartColumn", view: UsagePage },
];
